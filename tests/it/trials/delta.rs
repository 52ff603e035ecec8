//! Kills, failed calls and damage, at both ends of a delta feed.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Instant;

use bloomgate::catalog::publish::Serial;
use fastrand::Rng;

use super::crashes::{Timing, kill_while_loading};
use super::damage::damage;
use super::faults::{CALLS, Tamper};
use super::{Edition, drafts, is_long, rounds};
use crate::feeds::publisher::Publisher;
use crate::feeds::server::response;
use crate::feeds::{domains, serve, status};
use crate::support::{Daemon, run, wait_for, wait_until};

/// With this many other entries, a guarded node applies changes and does not compile them.
const BALLAST: u32 = 10_000;

/// Two editions in a row make one change, and every other change comes with a new base.
fn offer(publisher: &Publisher, edition: Edition, ballast: u32) {
    publisher.publish_with(&(domains(0..ballast) + &edition.text()), "--keep 0s");
    publisher.serve("www");
}

fn withdraw(publisher: &Publisher) {
    publisher.server.answer(response("503 Away", "", ""));
}

fn following(keys: &str) -> (Publisher, Daemon, u32) {
    let (publisher, ballast) = (Publisher::new(), if keys.is_empty() { BALLAST } else { 0 });
    offer(&publisher, Edition(0), ballast);
    let node = publisher.node(keys);
    (publisher, node, ballast)
}

fn reaches(node: &Daemon, edition: Edition) {
    node.run(&["reload"]).ok();
    let mut policy = node.policy();
    wait_until("the edition", || policy.sender(&edition.sender(0)).starts_with("550 "));
    // Damage in a block shows only when that is read, and is mended then.
    let mut answer = |sender: &str| Some(policy.sender(sender)).filter(|it| !it.starts_with('4'));
    assert!(edition.is_served(|sender| wait_for("a verdict", || answer(sender)) != "DUNNO"));
}

#[test]
fn a_killed_node_is_left_with_the_old_state_or_the_new() {
    for keys in ["", "trusted = true"] {
        let (publisher, node, ballast) = following(keys);
        let offer = |edition| offer(&publisher, edition, ballast);
        kill_while_loading(&format!("delta feed {keys}"), node, offer, || withdraw(&publisher));
    }
}

/// Which of two editions the folder holds. The node must come to serve that one, whole.
fn published_edition(
    publisher: &Publisher,
    node: &Daemon,
    old: Edition,
    old_serial: Serial,
) -> Edition {
    let manifest = publisher.manifest();
    for file in manifest.files() {
        assert!(file.describes(File::open(publisher.file(&file.name)).unwrap()).unwrap());
    }
    let asked_at = std::time::SystemTime::now();
    wait_until("the node to ask", || {
        node.run(&["reload"]).ok();
        status(node).feed.unwrap().fresh_at > Some(asked_at)
    });
    let published = if manifest.serial == old_serial { old } else { old.next() };
    // A fetched version comes into force in the scheduler's next round.
    wait_until("the edition", || node.policy().blocks(&published.sender(0)));
    assert_eq!(old.or_next(&mut node.policy()), published);
    published
}

#[test]
fn a_killed_publisher_leaves_the_old_state_or_the_new() {
    let started = Instant::now();
    let (publisher, node, _) = following("trusted = true");
    let (mut edition, mut timing) = (Edition(0), Timing::new(started.elapsed()));
    while timing.wants_more() {
        publisher.site.write("list.txt", edition.next().text());
        let serial = publisher.manifest().serial;
        let mut child = publisher.command("list.txt -o www").stdout(Stdio::null()).spawn().unwrap();
        timing.wait();
        child.kill().unwrap();
        child.wait().unwrap();
        let found = published_edition(&publisher, &node, edition, serial);
        timing.note(std::mem::replace(&mut edition, found), found);
    }
    publisher.run("list.txt -o www --keep 0s").ok();
    assert_eq!(publisher.files().len(), 1 + publisher.manifest().files().count());
    assert_eq!(publisher.fetches(".index"), 1);
    timing.report("publish");
}

/// The calls that write; with `LONG_TRIALS`, all that touch files but `read`, which sockets use too.
fn calls() -> Vec<&'static str> {
    let is_tried = |call: &&str| match is_long() {
        true => *call != "read",
        false => ["pwrite64", "fdatasync", "rename"].contains(call),
    };
    CALLS.into_iter().filter(is_tried).collect()
}

/// Which calls of a kind are made to fail: each of the first 25, and then fewer and fewer, since a
/// change reads one block for each of its thousands of entries.
fn call_numbers() -> impl Iterator<Item = u32> {
    std::iter::successors(Some(1), |number| Some(number + 1 + number / 25))
}

#[test]
#[ignore = "needs strace and root"]
fn whichever_call_fails_a_node_keeps_a_whole_state_and_catches_up() {
    for keys in ["", "trusted = true"] {
        let ((publisher, mut node, ballast), mut edition, mut refused) =
            (following(keys), Edition(0), 0);
        for call in calls() {
            for number in call_numbers() {
                let rule = format!("{call}:error=EIO:when={number}");
                offer(&publisher, edition.next(), ballast);
                let (tamper, asked_at) =
                    (Tamper::with(&node, &[&rule]), std::time::SystemTime::now());
                let is_refused = node.run(&["reload"]).status != 0
                    || wait_for("the refresh", || {
                        let feed = status(&node).feed?;
                        (feed.last_error.is_some() || feed.fresh_at > Some(asked_at))
                            .then_some(feed.last_error.is_some())
                    });
                drop(tamper);
                // A fetched version comes into force in the scheduler's next round.
                wait_until(&rule, || is_refused || node.policy().blocks(&edition.next().sender(0)));
                let in_force = edition.or_next(&mut node.policy());
                refused += u32::from(is_refused);

                withdraw(&publisher);
                node.stop();
                node = serve(&node);
                assert!(edition.or_next(&mut node.policy()).0 >= in_force.0, "{rule}");
                publisher.serve("www");
                edition = edition.next();
                reaches(&node, edition);
                wait_until("the error to go", || status(&node).feed.unwrap().last_error.is_none());
                if !node.read("calls").contains("INJECTED") {
                    break;
                }
            }
        }
        println!("failed calls: {refused} refreshes refused");
        assert!(refused > 0);
        wait_until("leftovers to be cleared", || drafts(&node).is_empty());
    }
}

#[test]
#[ignore = "needs strace and root"]
fn whichever_call_fails_a_publish_succeeds_or_leaves_a_whole_state() {
    let ((publisher, node, _), mut edition, mut refused) =
        (following("trusted = true"), Edition(0), 0);
    for call in calls().into_iter().chain(["write", "fsync"]) {
        for number in call_numbers() {
            publisher.site.write("list.txt", edition.next().text());
            let serial = publisher.manifest().serial;
            let (publish, mut strace) =
                (publisher.command("list.txt -o www"), Command::new("strace"));
            strace.args(["-f", "-o", "calls", &format!("--inject={call}:error=EIO:when={number}")]);
            strace.arg(publish.get_program()).args(publish.get_args());
            let ran = run(strace.current_dir(publisher.site.path("")), "");
            let found = published_edition(&publisher, &node, edition, serial);
            assert!(ran.status != 0 || found != edition, "{call} {number}: {ran:?}");
            refused += u32::from(ran.status != 0);
            edition = found;
            if !publisher.site.read("calls").contains("INJECTED") {
                break;
            }
        }
    }
    println!("failed calls: {refused} runs of publish refused");
    assert!(refused > 5);
}

#[test]
fn a_damaged_copy_gives_no_wrong_verdict_and_is_mended() {
    let random = &mut Rng::with_seed(5);
    for keys in ["", "trusted = true"] {
        let ((publisher, mut node, ballast), mut edition) = (following(keys), Edition(0));
        for _ in 0..rounds(3, 100) {
            edition = edition.next();
            offer(&publisher, edition, ballast);
            reaches(&node, edition);
            withdraw(&publisher);
            node.stop();
            let files =
                walkdir::WalkDir::new(node.path("state/feeds")).min_depth(2).sort_by_file_name();
            let mut paths: Vec<_> = files.into_iter().flatten().map(|it| it.into_path()).collect();
            paths.retain(|path| path.metadata().unwrap().len() > 1000);
            let path = random.choice(paths).unwrap();
            damage(&File::options().read(true).write(true).open(&path).unwrap(), random);

            node = serve(&node);
            let (mut policy, is_loaded) = (node.policy(), status(&node).entries > 0);
            for number in (0..Edition::ENTRIES).step_by(29).filter(|_| is_loaded) {
                assert_ne!(policy.sender(&edition.sender(number)), "DUNNO", "{path:?}");
                assert!(!policy.sender(&Edition(edition.0 - 1).sender(number)).starts_with('5'));
            }
            edition = edition.next();
            offer(&publisher, edition, ballast);
            reaches(&node, edition);
        }
    }
}

#[test]
fn a_node_folds_its_changes_and_needs_no_base_for_that() {
    for keys in ["", "trusted = true"] {
        let (publisher, mut node, ballast) = following(keys);
        let mut edition = Edition(0);
        while !node.log().contains("folded its changes") {
            edition = edition.next();
            assert!(edition.0 < 20, "no fold");
            offer(&publisher, edition, ballast);
            reaches(&node, edition);
        }
        node.stop();
        offer(&publisher, edition.next(), ballast);
        reaches(&serve(&node), edition.next());
        assert_eq!(publisher.fetches(".index"), 1);
    }
}
