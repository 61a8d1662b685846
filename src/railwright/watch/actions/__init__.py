"""What a controller may do about what it sees. All of it is off until a policy turns it on."""
