"""What only the files of earlier releases need. Nothing else in the package knows their past."""
