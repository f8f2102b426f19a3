"""What several commands share: reading their data, claiming their outputs, writing their record."""
