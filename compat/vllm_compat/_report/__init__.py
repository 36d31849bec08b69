"""Writing an audit out, one format to a file. Both commands share all of them."""
