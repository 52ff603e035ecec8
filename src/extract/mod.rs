//! Extracts values from a mail's text: display names, the subject, links, and the client that
//! handed the mail to the site.

mod decode;
mod header;
mod html;
mod link;
mod mime;
mod received;
mod text;

pub use header::{display_names, subject};
pub use link::{Link, LinkLimit, MAX_LINKS};
pub use mime::LinkScanner;
pub use received::{Hop, edge_hop, is_local_submission};

#[cfg(test)]
mod tests;
