//! `kill -9` at random moments, and programs that get in each other's way.

use std::fs::{self, File};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bloomgate::index::Index;
use fastrand::Rng;

use super::{Edition, drafts, rounds};
use crate::feeds::server::{Server, ok, response};
use crate::feeds::{feed_section, serve, site_with};
use crate::support::{Daemon, Signal, Site, wait_until};

/// Picks moments at which about half of the changes are through, however fast the machine is.
pub struct Timing {
    random: Rng,
    window: Duration,
    kept: u64,
    changed: u64,
}

impl Timing {
    pub fn new(one_change: Duration) -> Self {
        Self { random: Rng::with_seed(7), window: 2 * one_change, kept: 0, changed: 0 }
    }

    pub fn wait(&mut self) {
        sleep(self.window.mul_f64(self.random.f64()));
    }

    pub fn note(&mut self, before: Edition, after: Edition) {
        *if before == after { &mut self.kept } else { &mut self.changed } += 1;
        self.window = self.window.mul_f64(if before == after { 1.3 } else { 1.0 / 1.3 });
    }

    pub fn wants_more(&self) -> bool {
        self.kept + self.changed < rounds(10, 340) || self.kept.min(self.changed) == 0
    }

    pub fn report(&self, what: &str) {
        println!("{what}: {} kills left the old list and {} the new", self.kept, self.changed);
    }
}

/// Which of two editions a compiled file holds, whole.
fn compiled_edition(site: &Site, old: Edition) -> Edition {
    let index = Index::open(File::open(site.path("out.index")).unwrap()).unwrap();
    let mut lines = Vec::new();
    index
        .for_each(|record| {
            lines.push((record.line, record.entry.to_string()));
            anyhow::Ok(())
        })
        .unwrap();
    lines.sort();
    let text = lines.into_iter().map(|(_, entry)| entry).collect::<Vec<_>>().join("\n");
    [old, old.next()].into_iter().find(|edition| edition.text() == text).expect("one of the two")
}

#[test]
fn a_killed_compile_leaves_the_old_index_or_the_new() {
    let mut edition = Edition(0);
    let site = Site::new("", &[("list.txt", &edition.text())]);
    let (compile, started) = (["compile", "list.txt", "-o", "out.index"], Instant::now());
    site.run(&compile).ok();
    let mut timing = Timing::new(started.elapsed());
    while timing.wants_more() {
        site.write("list.txt", edition.next().text());
        let mut child = site.command(&compile).stdout(Stdio::null()).spawn().unwrap();
        timing.wait();
        child.kill().unwrap();
        child.wait().unwrap();
        let found = compiled_edition(&site, edition);
        timing.note(std::mem::replace(&mut edition, found), found);
    }
    site.run(&compile).ok();
    assert_eq!(drafts(&site), [""; 0]);
    timing.report("compile");
}

/// `offer` provides the next edition, and `withdraw` makes the source fail, so that the next
/// start must serve what the killed daemon has stored.
pub fn kill_while_loading(
    what: &str,
    mut daemon: Daemon,
    offer: impl Fn(Edition),
    withdraw: impl Fn(),
) {
    let (mut edition, mut timing) = (Edition(0), Timing::new(Duration::from_millis(20)));
    while timing.wants_more() {
        offer(edition.next());
        daemon.signal(Signal::HUP);
        timing.wait();
        let was_in_force = daemon.policy().blocks(&edition.next().sender(0));
        daemon.signal(Signal::KILL);
        daemon.wait();
        withdraw();
        daemon = serve(&daemon);
        let found = edition.or_next(&mut daemon.policy());
        assert!(found != edition || !was_in_force, "a list that was in force is lost");
        wait_until("leftovers to be cleared", || drafts(&daemon).is_empty());
        timing.note(std::mem::replace(&mut edition, found), found);
    }
    timing.report(what);
}

#[test]
fn a_killed_reload_leaves_the_old_list_or_the_new() {
    let site = Site::blocking(&Edition(0).text(), "watch = false");
    let withdraw = || fs::remove_file(site.path("block.txt")).unwrap();
    kill_while_loading(
        "reload",
        serve(&site),
        |edition| site.write("block.txt", edition.text()),
        withdraw,
    );
}

#[test]
fn a_killed_feed_refresh_leaves_the_old_copy_or_the_new() {
    let server = Server::new(ok(Edition(0).text()));
    let daemon = serve(&site_with(&feed_section(&server.url("/list.txt"), "")));
    daemon.log_line("list feed: fetched");
    // The old edition must not come back from a fetch that was under way.
    let withdraw = || server.answer(response("503 Away", "", ""));
    kill_while_loading("feed", daemon, |edition| server.answer(ok(edition.text())), withdraw);
}

#[test]
fn compilers_of_one_file_take_turns() {
    let site = Site::new("", &[("0.txt", &Edition(0).text()), ("1.txt", &Edition(1).text())]);
    for _ in 0..rounds(2, 100) {
        std::thread::scope(|scope| {
            for source in ["0.txt", "1.txt", "0.txt", "1.txt"] {
                scope.spawn(|| site.run(&["compile", source, "-o", "out.index"]).ok());
            }
        });
        compiled_edition(&site, Edition(0));
        assert_eq!(drafts(&site), [""; 0]);
    }
}

#[test]
fn a_compiler_and_the_daemon_share_the_cache() {
    let daemon = serve(&Site::blocking(&Edition(0).text(), "watch = false"));
    for edition in (0..rounds(3, 100)).map(Edition) {
        daemon.write("block.txt", edition.next().text());
        std::thread::scope(|scope| {
            for command in ["compile", "reload", "compile"] {
                let site: &Site = &daemon;
                scope.spawn(move || site.run(&[command]).ok());
            }
        });
        assert_eq!(edition.or_next(&mut daemon.policy()), edition.next());
    }
}

#[test]
fn a_list_of_the_same_size_and_time_is_seen_to_have_changed() {
    let site = Site::blocking(&Edition(0).text(), "watch = false");
    let modified = site.path("block.txt").metadata().unwrap().modified().unwrap();
    // Only a file that has stood still is trusted by its stamps.
    sleep(Duration::from_secs(3));
    let daemon = serve(&site);
    for edition in (0..3).map(Edition) {
        site.write("block.txt", edition.next().text());
        File::open(site.path("block.txt")).unwrap().set_modified(modified).unwrap();
        site.run(&["reload"]).ok();
        assert_eq!(edition.or_next(&mut daemon.policy()), edition.next());
    }
}
