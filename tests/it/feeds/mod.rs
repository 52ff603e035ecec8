//! Feeds, through the real daemon and an https server on loopback.

mod copies;
mod delta;
mod faults;
mod guard;
mod nginx;
mod publish;
pub mod publisher;
mod requests;
pub mod server;
mod signed;

use std::io::Write;
use std::process::Command;

use bloomgate::catalog::{ListStatus, Status};
use bloomgate::daemon::control::{self, Request};

use crate::support::{Daemon, Site, wait_for};
use server::{AUTHORITY, Answer, Server};

/// A `[[list]]` named `feed`, with further keys.
pub fn feed_section(url: &str, keys: &str) -> String {
    let action = if keys.contains("action") { "" } else { "action = 'reject'" };
    format!("[[list]]\nname = 'feed'\nsource = '{url}'\nca_file = 'ca.pem'\n{action}\n{keys}\n")
}

pub fn site_with(settings: &str) -> Site {
    Site::new(settings, &[("ca.pem", &AUTHORITY.pem())])
}

fn serve_command(site: &Site) -> Command {
    let mut command = site.command(&["serve", "--policy=inet:127.0.0.1:0"]);
    // This machine's own proxy must stay out of it.
    command.env_clear();
    command
}

pub fn serve(site: &Site) -> Daemon {
    site.spawn(serve_command(site)).ready()
}

/// A daemon that has loaded this answer as its only list.
fn subscribed(answer: Answer, keys: &str) -> (Server, Daemon) {
    let server = Server::new(answer);
    let daemon = serve(&site_with(&feed_section(&server.url("/list.txt"), keys)));
    daemon.log_line("list feed: fetched");
    (server, daemon)
}

pub fn status(site: &Site) -> ListStatus {
    let status: Status = control::ask(&site.path("state"), &Request::Status).unwrap();
    status.lists.into_iter().find(|list| &*list.name == "feed").unwrap()
}

/// A reload also asks every feed at once.
fn refetch(site: &Site) {
    site.run(&["reload"]).ok();
}

/// Waits until the feed's last error holds this text.
pub fn failure(site: &Site, text: &str) -> String {
    wait_for(&format!("the error {text:?}"), || {
        status(site).feed?.last_error.filter(|error| error.contains(text))
    })
}

/// `spam0.example` and so on, one a line.
pub fn domains(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("spam{number}.example\n")).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn compiled(list: &str) -> Vec<u8> {
    let site = Site::new("", &[("list.txt", list)]);
    site.run(&["compile", "list.txt", "-o", "index"]).ok();
    std::fs::read(site.path("index")).unwrap()
}
