"""What a user reads of a certificate: the summary, and report.html with its plots.

It is given plain `records`, so any command can have a page. A measure or a theorem speaks for
itself here, through its certificate.
"""
