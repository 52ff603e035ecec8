//! Stores and fleets of version 0.3.0. `.ci/released` builds that program.

use std::process::Command;

use super::erasure::{plain_server, wait_for_no_trace};
use super::{agree, join, kill};
use crate::live::forget::ADDRESS;
use crate::support::{Daemon, Site, assert_says, run, wait_until};

fn released(site: &Site, args: &[&str]) -> Command {
    site.command_of_release("0.3.0", args)
}

fn run_released(site: &Site, args: &[&str]) -> String {
    run(&mut released(site, args), "").ok()
}

#[test]
#[ignore = "needs the released program"]
fn a_store_of_the_release_opens_whole_beside_its_daemon_and_after_a_kill() {
    let site = Site::new("", &[]);
    let old = site.spawn(released(&site, &["serve", "--policy=inet:127.0.0.1:0"])).ready();
    run_released(
        &site,
        &["add", "--for=7d", "--note=why", "--final", "a.test", "/^b/ TAG", "c.test"],
    );
    run_released(&site, &["remove", "c.test"]);
    // A package is upgraded before its daemon is restarted.
    assert_eq!(site.run(&["add", "x.test recipient=ann@site.test OK"]).ok(), "1 added\n");
    let export = run_released(&site, &["entries", "--json"]);
    assert_eq!(site.run(&["entries", "--json"]).ok(), export);
    drop(old);
    assert!(site.serve(&["policy"]).policy().blocks("x@a.test"));
    assert_eq!(site.run(&["entries", "--json"]).ok(), export);
    assert_says(&site.run(&["entries", "--history"]).ok(), &["removed c.test (final)"]);

    // Back to the release for a while, and forward again.
    std::fs::rename(site.path("state/live.aside"), site.path("state/live.redb")).unwrap();
    run_released(&site, &["add", "later.test"]);
    assert!(site.serve(&["policy"]).policy().blocks("x@later.test"));
}

#[test]
#[ignore = "needs redis-server and the released program"]
fn a_fleet_of_the_release_upgrades_node_by_node() {
    let server = plain_server();
    let old = |site: Site| {
        let serve = ["serve", "--policy=inet:127.0.0.1:0", "--fleet", &server.url()];
        site.spawn(released(&site, &serve)).ready()
    };
    let upgrade = |node: Daemon| join(&kill(node), &server.url());
    let [a, b, c] = [(); 3].map(|()| old(Site::new("", &[])));
    run_released(&a, &["add", "a.test", "covered.test", "gone.test", ADDRESS]);

    let a = upgrade(a);
    assert!(a.policy().blocks("x@a.test"), "it waits for nothing");
    a.run(&["remove", "gone.test"]).ok();
    a.run(&["add", "--as", "allow", "--for", "1h", "covered.test"]).ok();
    a.run(&["forget", ADDRESS]).ok();
    run_released(&b, &["add", "b.test"]);
    for node in [&a, &b, &c] {
        let mut policy = node.policy();
        wait_until("b.test", || policy.blocks("x@b.test"));
        assert!(!policy.blocks("x@gone.test") && !policy.blocks("x@covered.test"));
    }

    // The old nodes fill the server with the address, and it stays out of the new one.
    server.ask::<()>("FLUSHALL");
    run_released(&c, &["add", "c.test"]);
    wait_until("c.test", || a.policy().blocks("x@c.test"));
    assert!(!a.policy().blocks(ADDRESS));

    let (b, c) = (upgrade(b), upgrade(c));
    wait_for_no_trace(&server, &[&a, &b, &c]);
    assert_says(&c.run(&["remove", "covered.test"]).ok(), &["back in force"]);
    agree(&[&a, &b, &c], &["a.test", "b.test", "c.test", "covered.test"], &["gone.test"]);
}
