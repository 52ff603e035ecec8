//! `forget` and `undo` across nodes.

use super::server::{Cable, Redis};
use super::{agree, join, kill, node};
use crate::live::forget::{
    ADDRESS, add_in_every_spelling, assert_only_other_hits_stay, cause_hits, files_with_traces,
};
use crate::live::{back_up, entries, restore};
use crate::support::{Daemon, assert_says, wait_until};

/// Its dump can be searched.
pub fn plain_server() -> Redis {
    Redis::start("rdbcompression no")
}

pub fn wait_for_no_trace(server: &Redis, nodes: &[&Daemon]) {
    wait_until("every trace to go", || {
        server.ask::<()>("SAVE");
        let folders = nodes.iter().map(|node| node.path("state"));
        folders.chain([server.folder.path("")]).all(|it| files_with_traces(&it).is_empty())
    });
}

#[test]
#[ignore = "needs redis-server"]
fn an_address_is_forgotten_on_every_node_and_no_old_copy_brings_it_back() {
    let mut server = plain_server();
    let [a, b, c] = [(); 3].map(|()| node(&server.url()));
    add_in_every_spelling(&a);
    wait_until("the nodes to agree", || entries(&c) == entries(&a));
    let away = kill(c);
    let old_store = back_up(&away);
    server.ask::<()>("SAVE");
    let old_dump = std::fs::read(server.folder.path("dump.rdb")).unwrap();
    assert_eq!(files_with_traces(&server.folder.path("")).len(), 1);

    b.run(&["forget", ADDRESS]).ok();
    server.ask::<()>("SAVE");
    assert_eq!(files_with_traces(&server.folder.path("")), [""; 0]);
    let c = join(&away, &server.url());
    wait_for_no_trace(&server, &[&a, &b, &c]);

    // The old node and the old dump meet first.
    let sites = [a, b, c].map(kill);
    server.kill();
    server.folder.write("dump.rdb", old_dump);
    server.resume();
    restore(&away, &old_store);
    let c = join(&away, &server.url());
    c.log_line("in step");
    let [a, b] = [0, 1].map(|number| join(&sites[number], &server.url()));
    wait_for_no_trace(&server, &[&a, &b, &c]);
    agree(&[&a, &b, &c], &["other.test"], &[]);

    c.run(&["add", ADDRESS]).ok();
    server.ask::<()>("FLUSHALL");
    for node in [&a, &b, &node(&server.url())] {
        wait_until("the new entry", || node.policy().sender(ADDRESS).starts_with("550 "));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_change_is_undone_on_another_node_and_a_covered_entry_is_back_on_all() {
    let server = Redis::start("");
    let [a, b] = [(); 2].map(|()| node(&server.url()));
    a.run(&["add", "--note", "why", "a.test", "b.test"]).ok();
    let before = a.run(&["entries", "--json"]).ok();
    agree(&[&b], &["a.test", "b.test"], &[]);
    a.run(&["remove", "a.test", "b.test"]).ok();
    let history = a.run(&["entries", "--history"]).ok();
    assert_says(&b.run(&["undo", &history.lines().last().unwrap()[..12]]).ok(), &["2 added"]);
    b.run(&["add", "--as", "allow", "--for", "2s", "a.test"]).ok();
    let late = node(&server.url());
    agree(&[&b, &a, &late], &["a.test", "b.test"], &[]);
    assert_eq!(late.run(&["entries", "--json"]).ok(), before);
}

#[test]
#[ignore = "needs redis-server"]
fn hits_are_erased_on_every_node_also_on_one_that_was_away() {
    let mut server = plain_server();
    let [a, b, c] = [(); 3].map(|()| node(&server.url()));
    a.run(&["add", "other.test"]).ok();
    cause_hits(&c);
    for node in [&a, &b] {
        wait_until("the hits to be shared", || node.run(&["hits"]).stdout.contains("zelda"));
    }
    server.ask::<()>("SAVE");
    let old_dump = std::fs::read(server.folder.path("dump.rdb")).unwrap();
    let away = kill(c);
    a.run(&["forget", ADDRESS]).ok();
    assert_only_other_hits_stay(&a);
    let c = join(&away, &server.url());
    for node in [&b, &c] {
        wait_until("the hits to go", || !node.run(&["hits"]).stdout.contains("zelda"));
        assert_only_other_hits_stay(node);
    }
    wait_for_no_trace(&server, &[&a, &b, &c]);

    server.kill();
    server.folder.write("dump.rdb", old_dump);
    server.resume();
    wait_for_no_trace(&server, &[&a, &b, &c]);
}

#[test]
#[ignore = "needs redis-server"]
fn hits_by_a_forgotten_entry_on_a_node_that_had_not_heard_yet_go_too() {
    let server = plain_server();
    let cable = Cable::to(&server);
    let (a, b) = (node(&server.url()), node(&cable.url));
    a.run(&["add", ADDRESS, "other.test"]).ok();
    let mut policy = b.policy();
    wait_until("the entry", || policy.sender(ADDRESS).starts_with("550 "));
    cable.cut_or_mend();
    a.run(&["forget", ADDRESS]).ok();
    assert!(policy.blocks(ADDRESS) && policy.blocks("stays@other.test"));
    cable.cut_or_mend();
    wait_until("the hits to be shared", || a.run(&["hits"]).stdout.contains("stays@"));
    assert_only_other_hits_stay(&a);
    wait_for_no_trace(&server, &[&a, &b]);

    a.run(&["add", ADDRESS]).ok();
    wait_until("the new entry", || policy.blocks(ADDRESS));
    wait_until("its hit to be shared", || a.run(&["hits"]).stdout.contains(ADDRESS));
}
