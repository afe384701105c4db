"""Many tables of one database, copied as they were at one moment."""
