"""Made-up header records, laid over a site's own traffic in memory to give it labelled rows. None is ever sent."""
