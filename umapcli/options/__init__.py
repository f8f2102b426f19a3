"""Every option, declared once. Help, config files, sample sheets, records and man pages all come from here."""
