"""Images as files: verified blobs, and the folders that they unpack into."""
