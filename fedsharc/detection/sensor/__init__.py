"""From a capture to incidents: who attacks whom, judged against what is usual for each device."""
