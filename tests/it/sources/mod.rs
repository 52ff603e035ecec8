//! What the scheduler does for every kind of source, and commands as sources.

mod commands;
mod expiry;
mod hangs;
mod many;
mod shrinks;
mod sql;

use std::fs;
use std::io::{Read, Write};
use std::ops::Range;

use bloomgate::catalog::{ListState, ListStatus, Status};
use bloomgate::daemon::control::{self, Request};

use crate::support::{Daemon, Site, connect, wait_for};

fn status(site: &Site, name: &str) -> ListStatus {
    let status: Status = control::ask(&site.path("state"), &Request::Status).unwrap();
    status.lists.into_iter().find(|list| &*list.name == name).unwrap()
}

fn wait_for_state(site: &Site, name: &str, state: ListState) -> ListStatus {
    let what = format!("list {name} to be {state:?}");
    wait_for(&what, || Some(status(site, name)).filter(|list| list.state == state))
}

/// `a0@spam.test` and so on, one a line.
fn senders(numbers: Range<u32>) -> String {
    numbers.map(|number| format!("a{number}@spam.test\n")).collect()
}

/// The whole answer, with its head.
fn get(daemon: &Daemon, path: &str, token: &str) -> String {
    let (mut stream, mut answer) = (connect(&daemon.socket("http")), String::new());
    let head =
        format!("Host: localhost\r\nAuthorization: Bearer {}\r\nConnection: close", token.trim());
    write!(stream, "GET {path} HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

pub fn metrics(daemon: &Daemon) -> String {
    get(daemon, "/metrics", &daemon.read("state/admin.token"))
}

/// Those that read sources.
fn threads(daemon: &Daemon) -> usize {
    let all = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
    all.filter(|it| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"source\n")).count()
}

/// Replaces a file in one step.
fn replace(site: &Site, name: &str, content: impl AsRef<[u8]>) {
    site.write("next", content);
    fs::rename(site.path("next"), site.path(name)).unwrap();
}
