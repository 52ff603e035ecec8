//! A new node, and a server that is short of memory.

use super::server::{Cable, Redis};
use super::{STREAM, node};
use crate::live::store::assert_shown;
use crate::support::{Daemon, Site, run, wait_until};

fn serve(site: &Site, url: &str) -> Daemon {
    site.configure(&format!("[live]\nfleet = '{url}'\n[[list]]\nsource = 'block.txt'"));
    site.write("block.txt", "listed.test");
    site.serve(&["policy", "http"])
}

#[test]
#[ignore = "needs redis-server"]
fn a_new_node_defers_what_it_would_block_until_its_first_sync() {
    let server = Redis::start("");
    node(&server.url()).run(&["add", "--as", "allow", "boss@listed.test"]).ok();
    let (cable, site) = (Cable::to(&server), Site::new("", &[]));
    cable.cut_or_mend();
    let new = serve(&site, &cable.url);
    let mut policy = new.policy();
    assert_eq!(policy.sender("a@clean.test"), "DUNNO");
    let answer = policy.sender("boss@listed.test");
    assert!(answer.starts_with('4') || answer.starts_with("DEFER"), "{answer}");
    assert_shown(&new, &["is deferred"], r#"live_state{state="awaited"} 1"#, 503);
    site.run(&["entries", "--json"]).fails(&["never had the fleet's", "would be empty"]);

    cable.cut_or_mend();
    new.log_line("in step");
    assert!(!policy.blocks("boss@listed.test") && policy.blocks("a@listed.test"));
    cable.cut_or_mend();
    drop(new);
    assert!(serve(&site, &cable.url).policy().blocks("a@listed.test"), "once is enough");
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_evicts_is_reported_and_left_alone() {
    let server = Redis::start("maxmemory 100mb\nmaxmemory-policy allkeys-lru");
    let a = serve(&Site::new("", &[]), &server.url());
    a.log_line("in step");
    assert_shown(&a, &["may evict"], "fleet_may_evict 1", 200);
    let bulk: String = (0..4000).map(|number| format!("d{number}.test\n")).collect();
    run(&mut a.command(&["add", "--note", &"long ".repeat(100)]), bulk).ok();

    server.ask::<()>("CONFIG SET maxmemory 2500kb");
    wait_until("the node to give up", || a.run(&["status"]).ok().contains("keeps losing"));
    a.run(&["add", "new.test"]).fails(&["nothing was changed", "noeviction"]);
    assert_shown(&a, &["keeps losing"], "fleet_connected 0", 200);
    assert!(a.policy().blocks("x@d7.test"));
}

#[test]
#[ignore = "needs redis-server"]
fn renewals_keep_the_stream_bounded_with_the_least_rights_of_the_release() {
    // The keys and commands that the manual of version 0.3 names.
    let server = Redis::start(
        "user gate on >pw ~bloomgate:v1:snapshot ~bloomgate:v1:stream ~bloomgate:v1:splits +ping \
         +select +role +eval +hget +hmget +hset +hdel +hscan +xadd +xread +xtrim",
    );
    let url = format!("redis://gate:pw@127.0.0.1:{}", server.port);
    let a = node(&url);
    let domains: Vec<_> = (1000..5000).map(|number| format!("d{number}.test")).collect();
    let renew = |round: usize, count: usize| {
        let (time, note) = (format!("{round}d"), "n".repeat(1000));
        run(&mut a.command(&["add", "--for", &time, "--note", &note]), domains[..count].join("\n"))
            .ok();
        let bytes: usize = server.ask(&format!("MEMORY USAGE {STREAM} SAMPLES 0"));
        assert!(bytes < 10 << 20, "{bytes} after round {round}");
    };
    (1..=10).for_each(|round| renew(round, 1000));
    let b = node(&url);
    b.log_line("in step");
    // Too large for the stream.
    renew(11, 4000);
    wait_until("the other node", || b.policy().blocks("x@d4999.test"));
}
