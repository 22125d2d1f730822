"""Reading tables of data as people save them."""
