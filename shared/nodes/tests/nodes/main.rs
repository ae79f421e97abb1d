mod control_plane;
mod events;
mod placement;
mod properties;
mod rotation;
mod settings;
mod world;
