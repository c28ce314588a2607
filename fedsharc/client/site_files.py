"""Where a real site's rows are."""

from fedsharc.core.records import Names, Record


class SiteFiles(Record):
    """Only the site itself names these."""

    data: Names
    test: Names = ()
    layout: str = ""
    labels: str = ""
    rows: str = "auto"
    home_net: Names = ()
    marks: Names = ()  # the files of the incidents that its operator has marked
