//! Hits on several nodes, with a real server.

use std::sync::Arc;

use bloomgate::history::{History, StoredItem, Time, share};

use super::storage::{LIMITS, count, found, plain_text};
use super::{column, json_of};
use crate::fleet::server::Redis;
use crate::support::hits::{event, record};
use crate::support::{Site, assert_says, wait_until};

fn site(server: &Redis) -> Site {
    Site::blocking("a.test\nb.test\nc.test\nidle.test", &format!("live.fleet = '{}'", server.url()))
}

#[test]
#[ignore = "needs redis-server"]
fn any_node_finds_and_counts_the_hits_of_all_also_of_one_that_has_gone() {
    let mut server = Redis::start("");
    let used = |site: &Site| json_of(site, &["unused"])["lists"][0]["used"].clone();
    let [a, b, late] = [(); 3].map(|()| site(&server));
    let (on_a, on_b) = (a.serve(&["policy"]), b.serve(&["policy"]));
    on_a.log_line("in step");
    on_b.log_line("in step");
    let reply = on_a.policy().sender("x@a.test");
    on_b.policy().sender("x@b.test");
    wait_until("the hit to arrive", || b.run(&["explain", "--ref", &reply]).status == 1);

    server.kill();
    assert!(on_a.policy().blocks("x@c.test"));
    wait_until("a note", || b.run(&["unused"]).ok().contains("may be missing"));
    server.resume();
    wait_until("the hit from the outage", || used(&b) == 3);

    drop(on_a);
    server.ask::<()>("FLUSHALL");
    let _on_late = late.serve(&["policy"]);
    wait_until("a new node to catch up", || used(&late) == 3);
    assert_says(&late.run(&["report"]).ok(), &["Earlier hits are included"]);
    let _on_a = a.serve(&["policy"]);
    for site in [&a, &b, &late] {
        wait_until("each hit once", || column(site, &["hits"], "entries", "count") == [1, 1, 1]);
        assert_eq!(json_of(site, &["report"])["blocked"], 3);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn an_acl_without_the_key_for_hits_is_named_and_that_of_the_release_shares_them() {
    let server = Redis::start(
        "user node on >secret ~bloomgate:v1:s* +ping +select +role +eval \
         +hget +hmget +hset +hdel +hscan +xadd +xread +xtrim",
    );
    let settings = format!("live.fleet = '{}'", server.url().replace("//", "//node:secret@"));
    let [a, b] = [(); 2].map(|()| Site::blocking("", &settings).serve(&["policy"]));
    for node in [&a, &b] {
        node.log_line("in step");
        assert_says(&node.log_line("hits are not shared"), &["ACL", "bloomgate:v1:hits"]);
    }
    a.run(&["add", "spam.test"]).ok();
    wait_until("the entry to arrive", || b.policy().blocks("x@spam.test"));
    assert_says(&b.run(&["report"]).ok(), &["1 message blocked", "bloomgate:v1:hits"]);

    server.ask::<()>("ACL SETUSER node resetkeys ~bloomgate:*");
    wait_until("the hit to arrive", || json_of(&a, &["report"])["blocked"] == 1);
    assert_eq!(a.log().matches("hits are not shared").count(), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn an_erased_hit_leaves_the_server_and_does_not_return_from_an_absent_node() {
    let server = Redis::start("rdbcompression no");
    let dump = || {
        server.ask::<()>("SAVE");
        plain_text(&std::fs::read(server.folder.path("dump.rdb")).unwrap())
    };
    let sites = [(); 2].map(|()| site(&server));
    let [here, absent] = sites.each_ref().map(|site| {
        Arc::new(History::new(&site.path(""), LIMITS, site.settings().live_options().fleet))
    });
    let is_erased =
        |item: StoredItem| matches!(item, StoredItem::Text(text, _) if text.starts_with("u1@"));
    (0..3).for_each(|number| record(&absent, &event(number, 7, Time::now())));
    share(here.clone()).unwrap();
    wait_until("the server", || here.status().fleet_error.is_none());
    record(&here, &event(1, 8, Time::now()));
    wait_until("the hit to be sent", || dump().contains("u1@d8.test"));

    here.set_erasure_filter(Box::new(move || Some(Box::new(is_erased))));
    assert_eq!(here.erase(&is_erased, &|_| true).unwrap(), 1);
    assert!(!dump().contains("u1@"));
    share(absent).unwrap();
    wait_until("the absent node's hits", || count(&here.archive().unwrap(), 7) == 3);
    assert_eq!([0, 1, 2].map(|number| found(&here.archive().unwrap(), number).len()), [1, 0, 1]);
}
