"""From a pcap or pcapng capture to rows: its frames, their IPv4 and ARP packets, and windows of those."""
