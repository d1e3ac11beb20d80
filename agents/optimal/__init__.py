"""Optimal controllers: for one step (`opf`), for the forecast (`mpc`) and for the true future (`oracle`)."""
