//! Passwords, TLS and Sentinel.

use super::server::Redis;
use super::{add_soon, agree, assert_refuses_changes, join, node};
use crate::support::{Site, tls, wait_until};

#[test]
#[ignore = "needs redis-server"]
fn a_password_comes_from_the_url_or_a_file_and_is_never_shown() {
    let mut manual = include_str!("../../../docs/live.md").lines();
    let user =
        manual.find(|line| line.starts_with("user ")).unwrap().replace("PASSWORD", "s3cret/2");
    let server = Redis::start(&format!("requirepass s3cret/1\n{user}"));
    let url = |login: &str| format!("redis://{login}127.0.0.1:{}/3", server.port);
    let site = Site::new("[live]\npassword_file = 'password'", &[("password", "s3cret/2\r\n")]);
    site.run(&["add", "a.test"]).ok();
    let (a, b) = (node(&url(":s3cret%2F1@")), join(&site, &url("bloomgate:@")));
    b.run(&["add", "gone.test"]).ok();
    b.run(&["remove", "gone.test"]).ok();
    agree(&[&a], &["a.test"], &[]);

    let (wrong, none) = (node(&url(":s3cret/3@")), node(&url("")));
    wrong.log_line("cannot follow the fleet");
    let mut said = vec![assert_refuses_changes(&wrong), assert_refuses_changes(&none)];
    assert!(said[0].contains("password") && said[1].contains("Authentication"), "{said:?}");
    said.push(site.run(&["serve", "--fleet", "reddis://:s3cret@127.0.0.1"]).stderr);
    for node in [&a, &b, &wrong] {
        said.extend([node.log(), node.run(&["status", "--json"]).stdout]);
    }
    assert!(said.iter().all(|text| !text.is_empty() && !text.contains("s3cret")), "{said:?}");
}

/// `ca.pem`, and `node.pem` with `node.key`.
fn private_authority() -> Site {
    let authority = tls::authority("test authority");
    let folder = Site::new("", &[("ca.pem", &authority.pem())]);
    folder.write_identity("node", &tls::signed_by(&authority));
    folder
}

#[test]
#[ignore = "needs redis-server"]
fn tls_works_with_a_private_authority_and_with_no_other() {
    let (ours, other) = (private_authority(), private_authority());
    let [ca, cert, key] = ["ca.pem", "node.pem", "node.key"].map(|name| ours.path(name));
    let tls = format!(
        "port 0\ntls-port PORT\ntls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n"
    );
    let server = Redis::start(&tls);
    let sentinel = Redis::sentinel(&format!(
        "{tls}tls-replication yes\nsentinel monitor gate 127.0.0.1 {} 1",
        server.port
    ));
    let trusting = |authority: &Site, url: &str| {
        let ca = authority.path("ca.pem");
        let settings =
            format!("[live]\nca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}");
        join(&Site::new(&settings, &[]), url)
    };
    let direct = format!("rediss://127.0.0.1:{}", server.port);
    let a = trusting(&ours, &direct);
    let b = trusting(&ours, &format!("rediss+sentinel://127.0.0.1:{}/gate", sentinel.port));
    a.run(&["add", "a.test"]).ok();
    agree(&[&b], &["a.test"], &[]);
    assert!(assert_refuses_changes(&trusting(&other, &direct)).contains("certificate"));
}

#[test]
#[ignore = "needs redis-server"]
fn the_nodes_follow_a_failover() {
    let mut master = Redis::start("");
    let replica = Redis::start(&format!("replicaof 127.0.0.1 {}", master.port));
    wait_until("replication", || replica.ask::<String>("INFO").contains("master_link_status:up"));
    let watch = format!(
        "user default off\nuser watcher on >other +@all\nsentinel monitor gate 127.0.0.1 {} 1\n\
         sentinel down-after-milliseconds gate 1000\nsentinel failover-timeout gate 3000",
        master.port
    );
    let (mut dead, sentinel) = (Redis::sentinel(""), Redis::sentinel(&watch));
    dead.kill();
    let url = format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{}/gate", dead.port, sentinel.port);
    let site = || {
        Site::new(
            "[live]\nsentinel_user = 'watcher'\nsentinel_password_file = 'password'",
            &[("password", "other")],
        )
    };
    let [a, b, c] = [(); 3].map(|()| join(&site(), &url));
    add_soon(&a, "a.test");
    wait_until("Sentinel to find the replica", || sentinel.folder.read("log").contains("+slave"));

    master.kill();
    add_soon(&b, "b.test");
    agree(&[&a, &b, &c], &["a.test", "b.test"], &[]);
    assert!(replica.ask::<String>("INFO").contains("role:master"));
}
