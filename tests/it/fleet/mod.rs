//! Three daemons and a real server.

mod access;
mod erasure;
mod readiness;
pub mod server;
mod upgrade;

use std::time::Duration;

use bloomgate::address::Key;
use bloomgate::live::{Change, Live, LiveEntry, LiveOptions, Timestamp};

use crate::live::{back_up, entries, restore};
use crate::support::milter::Mail;
use crate::support::{Daemon, Site, run, wait_until};
use server::{Cable, Redis};

const SNAPSHOT: &str = "bloomgate:v1:snapshot";
const STREAM: &str = "bloomgate:v1:stream";

fn join(site: &Site, url: &str) -> Daemon {
    site.spawn(site.command(&["serve", "--policy=inet:127.0.0.1:0", "--fleet", url])).ready()
}

fn node(url: &str) -> Daemon {
    join(&Site::new("", &[]), url)
}

/// For a node in this process.
fn options(site: &Site, server: &Redis) -> LiveOptions {
    site.configure(&format!("[live]\nfleet = '{}'", server.url()));
    site.settings().live_options()
}

/// Kills it, and gives its folder.
fn kill(node: Daemon) -> Site {
    Site::clone(&node)
}

/// Waits until each node has just these domains, and blocks them and not those that are `gone`.
#[track_caller]
fn agree(nodes: &[&Daemon], listed: &[&str], gone: &[&str]) {
    for node in nodes {
        let mut policy = node.policy();
        let mut answer = |domain: &&str| policy.sender(&format!("someone@{domain}"));
        wait_until("the nodes to agree", || {
            listed.iter().take(10).all(|domain| answer(domain).starts_with("550 "))
                && gone.iter().all(|domain| answer(domain) == "DUNNO")
                && entries(node) == listed
        });
    }
}

/// For a server that may still be loading, or not be the master yet.
fn add_soon(node: &Site, entry: &str) {
    wait_until("a change to be taken", || node.run(&["add", entry]).status == 0);
}

#[track_caller]
fn assert_refuses_changes(node: &Site) -> String {
    let refused = node.run(&["add", "refused.test"]);
    assert!(refused.status == 2 && refused.stderr.contains("nothing was changed"), "{refused:?}");
    refused.stderr
}

#[test]
#[ignore = "needs redis-server"]
fn a_change_on_any_node_reaches_all_and_one_that_was_away_catches_up() {
    let server = Redis::start("");
    let [a, b, c] = [(); 3].map(|()| node(&server.url()));
    a.run(&["add", "--note", "why", "--for", "1d", "a.test", "gone.test"]).ok();
    assert_eq!(b.run(&["remove", "gone.test"]).ok(), "1 removed\n");
    agree(&[&a, &b, &c], &["a.test"], &["gone.test"]);

    let away = kill(c);
    a.run(&["add", "b.test"]).ok();
    b.run(&["remove", "a.test"]).ok();
    b.run(&["add", "--note", "why", "--for", "1d", "c.test"]).ok();
    let c = join(&away, &server.url());
    agree(&[&a, &b, &c], &["b.test", "c.test"], &["a.test"]);
    assert!(!c.log().contains("compared"), "the stream was enough");
    for listing in [&["entries", "--json"][..], &["entries", "--history"]] {
        assert_eq!(c.run(listing).ok(), a.run(listing).ok());
    }
}

#[test]
#[ignore = "needs redis-server"]
fn with_the_server_down_verdicts_go_on_and_an_empty_one_is_filled_again() {
    let mut server = Redis::start("");
    let [a, b, c] = [(); 3].map(|()| node(&server.url()));
    a.run(&["add", "a.test"]).ok();
    agree(&[&a, &b, &c], &["a.test"], &[]);

    server.kill();
    assert_refuses_changes(&b);
    let c = join(&kill(c), &server.url());
    agree(&[&a, &b, &c], &["a.test"], &["refused.test"]);

    server.resume();
    agree(&[&node(&server.url())], &["a.test"], &[]);
    add_soon(&b, "b.test");
    agree(&[&a, &b, &c], &["a.test", "b.test"], &["refused.test"]);

    for loss in ["FLUSHALL".into(), format!("DEL {SNAPSHOT}"), format!("DEL {STREAM}")] {
        server.ask::<()>(&loss);
        agree(&[&node(&server.url()), &a, &b, &c], &["a.test", "b.test"], &[]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_restored_from_a_backup_loses_nothing_and_brings_nothing_back() {
    let mut server = Redis::start("");
    let [a, b, c] = [(); 3].map(|()| node(&server.url()));
    a.run(&["add", "a.test", "gone.test"]).ok();
    server.ask::<()>("SAVE");
    b.run(&["remove", "gone.test"]).ok();
    b.run(&["add", "b.test"]).ok();
    agree(&[&a, &b, &c], &["a.test", "b.test"], &["gone.test"]);

    server.kill();
    server.resume();
    add_soon(&c, "c.test");
    agree(&[&node(&server.url()), &a, &b, &c], &["a.test", "b.test", "c.test"], &["gone.test"]);
    // The head, three entries and one removal.
    wait_until("the old row to go", || server.ask::<u32>(&format!("HLEN {SNAPSHOT}")) == 5);
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_that_joins_keeps_its_entries_and_its_backup_brings_none_back() {
    let server = Redis::start("");
    let (a, b, site) = (node(&server.url()), node(&server.url()), Site::new("", &[]));
    a.run(&["add", "a.test"]).ok();
    site.run(&["add", "own.test", "gone.test", "lapsed.test"]).ok();
    let backup = back_up(&site);
    let c = join(&site, &server.url());
    agree(&[&a, &b, &c], &["a.test", "gone.test", "lapsed.test", "own.test"], &[]);

    drop(c);
    b.run(&["remove", "gone.test", "lapsed.test"]).ok();
    b.run(&["add", "--for", "1s", "lapsed.test"]).ok();
    let (listed, gone) = (&["a.test", "own.test"], &["gone.test", "lapsed.test"]);
    agree(&[&a, &b], listed, gone);
    restore(&site, &backup);
    let c = join(&site, &server.url());
    c.log_line("in step");
    agree(&[&c, &a, &b], listed, gone);
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_catches_up_from_the_snapshot_when_the_stream_is_trimmed() {
    let server = Redis::start("");
    let [a, b, c] = [(); 3].map(|()| node(&server.url()));
    a.run(&["add", "gone.test"]).ok();
    agree(&[&c], &["gone.test"], &[]);
    let away = kill(c);
    a.run(&["remove", "gone.test"]).ok();
    let mut domains: Vec<_> = (0..6000).map(|number| format!("d{number}.test")).collect();
    run(&mut b.command(&["add"]), domains.join("\n")).ok();
    b.run(&["add", "last.test"]).ok();
    server.ask::<()>(&format!("XTRIM {STREAM} MAXLEN 1"));

    let c = join(&away, &server.url());
    domains.push("last.test".into());
    domains.sort();
    agree(&[&a, &b, &c], &Vec::from_iter(domains.iter().map(String::as_str)), &["gone.test"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_node_behind_a_cut_connection_keeps_its_verdicts_and_catches_up() {
    let server = Redis::start("");
    let cable = Cable::to(&server);
    let [a, b, c] = [&server.url(), &server.url(), &cable.url].map(|url| node(url));
    c.run(&["add", "gone.test"]).ok();
    cable.cut_or_mend();
    a.run(&["remove", "gone.test"]).ok();
    a.run(&["add", "a.test"]).ok();
    assert_refuses_changes(&c);
    c.log_line("cannot follow the fleet");
    agree(&[&c], &["gone.test"], &["a.test"]);
    cable.cut_or_mend();
    agree(&[&a, &b, &c], &["a.test"], &["gone.test", "refused.test"]);
}

#[test]
#[ignore = "needs redis-server"]
fn changes_made_while_the_daemon_is_stopped_reach_the_fleet() {
    let server = Redis::start("");
    let [a, b] = [(); 2].map(|()| node(&server.url()));
    a.run(&["add", "gone.test"]).ok();
    agree(&[&b], &["gone.test"], &[]);
    let site = kill(b);
    site.run(&["remove", "gone.test"]).ok();
    let b = join(&site, &server.url());
    agree(&[&a, &b], &[], &["gone.test"]);

    let configured = Site::new(&format!("[live]\nfleet = '{}'", server.url()), &[]);
    configured.run(&["add", "a.test"]).ok();
    agree(&[&a, &b], &["a.test"], &[]);
}

#[test]
#[ignore = "needs redis-server"]
fn expired_entries_leave_the_server_after_days_and_not_for_one_nodes_wrong_clock() {
    let (server, site) = (Redis::start(""), Site::new("", &[]));
    let a = node(&server.url());
    a.run(&["add", "--for", "1d", "a.test", "b.test"]).ok();
    a.run(&["remove", "b.test"]).ok();
    let ahead = Live::open(options(&site, &server), drop).unwrap();
    // Any change catches up with the server.
    ahead.apply(Change::default()).unwrap();
    let next_week = Timestamp::now().after(Duration::from_hours(7 * 24));
    (0..72).for_each(|_| ahead.sweep(next_week).unwrap());
    agree(&[&node(&server.url())], &["a.test"], &["b.test"]);
    ahead.sweep(next_week).unwrap();
    assert_eq!(server.ask::<u32>(&format!("HLEN {SNAPSHOT}")), 1, "only the head stays");
}

#[test]
#[ignore = "needs redis-server"]
fn replacements_on_different_nodes_never_mix() {
    let (server, ann) = (Redis::start(""), Key::parse("ann@site.test").unwrap());
    let replace_often = |name: &str| {
        let site = Site::new("", &[]);
        let live = Live::open(options(&site, &server), |all| assert!(all.entries() <= 1)).unwrap();
        for round in 0..30 {
            let add = vec![LiveEntry::new(format!("{name}{round}.test"))];
            live.replace(&ann, Change { add, ..Change::default() }, 1).unwrap();
        }
    };
    std::thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            scope.spawn(move || replace_often(name));
        }
    });
    let late = node(&server.url());
    late.log_line("in step");
    assert_eq!(entries(&late).len(), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_cannot_trim_by_age_takes_changes() {
    // Redis before 6.2 knows no MINID.
    let server = Redis::start("user default on nopass ~* +@all -xtrim");
    let [a, b] = [(); 2].map(|()| node(&server.url()));
    a.log_line("in step");
    a.run(&["add", "a.test"]).ok();
    agree(&[&a, &b], &["a.test"], &[]);
}

#[test]
#[ignore = "needs redis-server"]
fn changes_that_crossed_outlive_a_server_that_loses_both() {
    let mut server = Redis::start("");
    let sites = [(); 2].map(|()| Site::new(&format!("[live]\nfleet = '{}'", server.url()), &[]));
    sites.iter().for_each(|site| _ = site.run(&["add", "old.test"]).ok());
    server.ask::<()>("SAVE");
    // Both catch up to the same event before either may write.
    server.ask::<()>("CLIENT PAUSE 4000 WRITE");
    std::thread::scope(|scope| {
        for (site, entry) in sites.iter().zip(["a.test", "b.test"]) {
            scope.spawn(move || site.run(&["add", entry]).ok());
        }
    });
    server.kill();
    server.resume();
    // One at a time, so that neither is prompted by what the other gives the server.
    for site in &sites {
        site.serve(&["policy"]).log_line("in step");
        let witness = node(&server.url());
        witness.log_line("in step");
        assert_eq!(entries(&witness), entries(site));
        server.kill();
        server.resume();
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_retry_is_split_by_whichever_node_it_reaches_and_nothing_is_deferred_without_the_server() {
    use crate::daemon::splits::{deliver, from_pest, site};
    let server = Redis::start("");
    let serve = |site: Site| {
        site.spawn(site.command(&["serve", "--milter=inet:127.0.0.1:0", "--fleet", &server.url()]))
            .ready()
    };
    let (a, b) = (serve(site()), serve(site()));
    [&a, &b].iter().for_each(|node| _ = node.log_line("in step"));
    let defer_until_heard = |node: &Daemon, other: &Daemon, mail: Mail| {
        assert!(node.milter().send(mail).verdict.starts_with("451 "));
        let refusing = Mail { recipients: &mail.recipients[..1], ..mail };
        wait_until("the other node to hear", || {
            other.milter().send_envelope(refusing).verdict.starts_with("452 ")
        });
    };
    defer_until_heard(&a, &b, from_pest(&["<ann@blocks.test>", "<bob@plain.test>"]));
    // News comes in order, so after this `a` also knows that `b` has postponed Ann.
    defer_until_heard(&b, &a, from_pest(&["<eve@blocks.test>", "<fay@plain.test>"]));
    let (results, attempts) =
        deliver(&[&b, &a], from_pest(&["<bob@plain.test>", "<ann@blocks.test>"]));
    assert_eq!((attempts, &*results["<bob@plain.test>"]), (2, "accept "));
    assert!(results["<ann@blocks.test>"].starts_with("550 "));

    drop(server);
    let other = from_pest(&["<cy@blocks.test>", "<dee@plain.test>"]);
    assert_eq!(a.milter().send(other).edits, ["h X-Bloomgate listed"]);
    a.log_line("server cannot be told");
}

#[test]
#[ignore = "needs redis-server"]
fn entries_of_every_field_reach_all_nodes_and_a_forced_one_stays_acknowledged() {
    let server = Redis::start("");
    let [a, b] = [(); 2].map(|()| node(&server.url()));
    let (lines, values): (Vec<_>, Vec<_>) = crate::live::fields::EVERY_FIELD.into_iter().unzip();
    a.run(&[&["add", "--force", "gmail.com"], &lines[..]].concat()).ok();
    b.log_line("in step");
    wait_until("the nodes to agree", || entries(&b) == entries(&a));
    let verdicts = b.run(&[&["check"], &values[..]].concat()).stdout;
    assert_eq!(verdicts.matches("block\t").count(), values.len(), "{verdicts}");
    assert!(b.run(&["lint"]).ok().contains("acknowledged"));
}
