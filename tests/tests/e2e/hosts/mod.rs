//! What the product does on a host, against the ways of real bootc and systemd.

mod backends;
mod own_updates;
