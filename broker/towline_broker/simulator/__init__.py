"""`towline simulate`: the broker's own matcher, provisioner and policies, run against a made-up world."""
