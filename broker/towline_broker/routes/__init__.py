"""HTTP: each route authorises its caller and runs one job in the store."""
