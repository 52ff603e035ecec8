//! Kills and a full disk.

use std::collections::BTreeSet;
use std::time::Duration;

use bloomgate::daemon::control::{self, ControlError};
use bloomgate::daemon::live::{Report, Request};
use bloomgate::live::{Change, Filter, LiveEntry, View};
use rustix::process::{Resource, Rlimit};

use super::entries;
use crate::support::{Daemon, Signal, Site, run};

const SENDERS: u32 = 40;

fn sender(number: u32) -> String {
    format!("user{number}@example.test")
}

/// A few additions and removals, and what they leave.
fn random_change(
    random: &mut fastrand::Rng,
    before: &BTreeSet<String>,
) -> (Change, BTreeSet<String>) {
    let (mut change, mut after) = (Change::default(), before.clone());
    for sender in random.choose_multiple(0..SENDERS, 5).into_iter().map(sender) {
        if after.remove(&sender) {
            change.remove.push(sender);
        } else {
            change.add.push(LiveEntry::new(&sender));
            after.insert(sender);
        }
    }
    (change, after)
}

fn send(site: &Site, change: Change) -> Result<Report, ControlError> {
    let request = control::Request::Live(Request { change, ..Request::default() });
    control::ask(&site.path("state"), &request)
}

fn blocked(daemon: &Daemon) -> BTreeSet<String> {
    let mut policy = daemon.policy();
    (0..SENDERS).map(sender).filter(|sender| policy.blocks(sender)).collect()
}

#[test]
fn two_hundred_kills_lose_no_acknowledged_change_and_leave_none_half_done() {
    let (site, mut random) = (Site::new("", &[]), fastrand::Rng::with_seed(200));
    let (mut acknowledged, mut in_flight) = (BTreeSet::new(), BTreeSet::new());
    for kill in 0..=200 {
        let mut daemon = site.serve(&["policy"]);
        let found = blocked(&daemon);
        assert!(found == acknowledged || found == in_flight, "after kill {kill}: {found:?}");
        let stored = View::open(&site.path("state")).unwrap().unwrap();
        let stored = stored.page(&Filter::default(), usize::MAX).unwrap().entries;
        assert_eq!(BTreeSet::from_iter(stored.into_iter().map(|one| one.entry)), found);

        // One change is always acknowledged, however slow the machine.
        let change;
        (change, acknowledged) = random_change(&mut random, &found);
        send(&site, change).unwrap();
        let delay = Duration::from_micros(random.u64(..20_000));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(delay);
                daemon.signal(Signal::KILL);
            });
            loop {
                let change;
                (change, in_flight) = random_change(&mut random, &acknowledged);
                match send(&site, change) {
                    Ok(_) => acknowledged.clone_from(&in_flight),
                    Err(ControlError::Failed(cause)) => panic!("{cause}"),
                    Err(_) => break,
                }
            }
        });
        daemon.wait();
    }
}

/// Writes past a limit on the size of files fail much as on a full disk, and that needs no root.
fn limit_files(daemon: &Daemon, bytes: Option<u64>) {
    daemon.limit(Resource::Fsize, Rlimit { current: bytes, maximum: None });
}

#[test]
fn a_full_disk_refuses_a_change_whole_and_verdicts_go_on() {
    let site = Site::new("", &[]);
    let serve = site.command_after("trap '' XFSZ", &["serve", "--policy=inet:127.0.0.1:0"]);
    let daemon = site.spawn(serve).ready();
    let mut policy = daemon.policy();
    site.run(&["add", "kept.test"]).ok();
    let bulk: String = (0..10_000).map(|number| sender(number) + "\n").collect();
    let size = site.path("state/live.store").metadata().unwrap().len();
    for limit in [size + 10, 4096, 0] {
        limit_files(&daemon, Some(limit));
        for _ in 0..2 {
            run(&mut site.command(&["add"]), &bulk).fails(&["is full"]);
            // This one is appended to the files.
            run(&mut site.command(&["add"]), &bulk[..bulk.find("user100@").unwrap()])
                .fails(&["is full"]);
        }
        assert!(policy.blocks("a@kept.test") && !policy.blocks(&sender(0)));
        limit_files(&daemon, None);
        assert_eq!(site.run(&["add", "brief.test"]).ok(), "1 added\n");
        assert_eq!(site.run(&["remove", "brief.test"]).ok(), "1 removed\n");
        assert_eq!(entries(&site), ["kept.test"]);
    }
    assert_eq!(run(&mut site.command(&["add"]), &bulk).ok(), "10000 added\n");
    assert!(policy.blocks(&sender(0)));
}
