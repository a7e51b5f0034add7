//! Who plays: role actors, backbone actors and the registry.
