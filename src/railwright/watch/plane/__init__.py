"""The control plane: gRPC, its limits and certificates, relays, and the stores."""
