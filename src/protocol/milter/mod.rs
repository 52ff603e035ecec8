//! The milter protocol, versions 2 to 6, from the filter's side.
//!
//! A packet is a big-endian `u32` length, a letter and a payload, in which strings end in NUL.

mod event;
mod options;
mod response;

pub use event::{Event, MAX_PACKET_BYTES, Macros, decode};
pub use options::{Edit, Options, Wanted};
pub use response::Response;
