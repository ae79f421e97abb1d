"""EC2: moto keeps the network; images, launch templates and instances are kept here."""
