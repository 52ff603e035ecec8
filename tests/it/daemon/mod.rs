//! `bloomgate serve`, through its sockets and signals.

mod access;
mod disk;
mod edits;
mod floods;
mod growth;
mod lifecycle;
mod logs;
mod milter;
mod policy;
pub mod splits;
mod systemd;

use std::net::TcpStream;

use crate::support::{Daemon, PATIENCE, Site};

const LISTED: &str = "bad@spam.test";
const CLEAN: &str = "good@ham.test";

fn tcp(daemon: &Daemon, protocol: &str) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", daemon.port(protocol))).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// What `serve` says when it refuses to start.
fn refusal(site: &Site, flags: &[&str]) -> String {
    let mut daemon = site.spawn(site.command(&[&["serve"], flags].concat()));
    assert_eq!(daemon.wait().code(), Some(2));
    daemon.log()
}
