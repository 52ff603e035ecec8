//! What is sent to a feed's server, and what stays secret.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::server::{Proxy, name_in, ok, proxy_to, redirect, response};
use super::*;
use crate::support::manual::blocks_in;
use crate::support::{PATIENCE, Signal, wait_until};

#[test]
fn a_feed_refreshes_by_itself_with_conditional_requests() {
    const DATE: &str = "Fri, 01 Jan 2027 00:00:00 GMT";
    let headers = format!("ETag: \"v1\"\r\nLast-Modified: {DATE}\r\n");
    let (server, daemon) =
        subscribed(response("200 OK", &headers, domains(0..10)), "refresh = '1s'");
    server.answer(response("304 Not Modified", "", ""));
    let before = std::time::SystemTime::now();
    wait_until("a confirmation", || status(&daemon).feed.unwrap().fresh_at > Some(before));
    wait_until("a second request", || server.requests().len() > 1);
    let request = &server.requests()[1];
    assert!(request.contains("if-none-match: \"v1\""), "{request}");
    assert!(request.contains(&format!("if-modified-since: {DATE}").to_lowercase()));
    assert!(daemon.policy().blocks("a@spam9.example"));

    server.answer(response("503 Busy", "", ""));
    wait_until("the feed to be stale", || status(&daemon).feed.unwrap().is_stale);
    server.answer(ok(domains(5..15)));
    wait_until("the new list", || daemon.policy().blocks("a@spam14.example"));
    wait_until("the feed to be fresh", || !status(&daemon).feed.unwrap().is_stale);
}

#[test]
fn a_token_goes_to_its_own_origin_only() {
    let (home, mirror) = (Server::new(ok("")), Server::new(ok("")));
    let mirror_url = mirror.url("/first");
    home.answer_with(move |head| {
        redirect(if head.contains("/moved") { &mirror_url } else { "/moved" })
    });
    mirror.answer_with(|head| {
        if head.contains("/first") { redirect("/second") } else { ok(domains(0..10)) }
    });
    let site = site_with(&feed_section(&home.url("/list?key=hunter2"), "token_file = 'token'"));
    site.write("token", "\u{feff}sesame\r\n");
    serve(&site).log_line("list feed: fetched");

    let (at_home, at_mirror) = (home.requests(), mirror.requests());
    assert_eq!((at_home.len(), at_mirror.len()), (2, 2));
    assert!(at_home.iter().all(|head| head.contains("authorization: bearer sesame")));
    assert!(at_mirror.iter().all(|head| !head.contains("sesame") && !head.contains("hunter2")));
}

#[test]
fn secrets_reach_no_log_and_no_report() {
    let server = Server::new(ok(""));
    let url = server.url("/hunter2-in-path/list.txt?key=hunter2-in-query");
    let site = site_with(&feed_section(&url.replace("//", "//me:hunter2@"), ""));
    server.answer_with(|head| ok(format!("Bad request: {}\n", head.lines().next().unwrap())));
    let daemon = serve(&site);
    let mut seen = failure(&daemon, "no readable entry");
    assert!(server.requests()[0].contains("authorization: basic "));

    server.answer(Answer::Broken(Vec::new()));
    refetch(&daemon);
    seen += &failure(&daemon, "no answer");
    server.answer(ok("spam.example\nMade for the key hunter2-in-query today\n"));
    refetch(&daemon);
    daemon.log_line("list feed: fetched");
    for args in [&["status", "--json"][..], &["explain", "a@spam.example"], &["lint"]] {
        let ran = daemon.run(args);
        seen += &(ran.stdout + &ran.stderr);
    }
    seen += &daemon.log();
    assert!(seen.contains(&server.url("/*.txt:1")) && !seen.contains("hunter2"), "{seen}");
}

#[test]
fn the_proxy_variables_are_followed() {
    let server = Server::new(ok(domains(0..10)));
    for (variable, scheme, kind) in [
        ("https_proxy", "http", Proxy::Http),
        ("all_proxy", "socks5", Proxy::Socks5),
        ("all_proxy", "socks5h", Proxy::Socks5),
    ] {
        let (port, tunnels) = proxy_to(&server, kind);
        for (exceptions, tunnels_so_far) in [("127.0.0.1", 0), ("", 1)] {
            let site = site_with(&feed_section(&server.url("/"), ""));
            let mut command = serve_command(&site);
            command
                .env(variable, format!("{scheme}://127.0.0.1:{port}"))
                .env("no_proxy", exceptions);
            site.spawn(command).ready().log_line("list feed: fetched");
            assert_eq!(tunnels.load(Relaxed), tunnels_so_far, "{scheme}");
        }
    }
}

#[test]
fn a_password_follows_redirects_to_its_own_origin_only() {
    let (home, mirror) = (Server::new(ok("")), Server::new(ok(domains(0..10))));
    let (moved, away) = (home.url("/moved"), mirror.url("/list"));
    home.answer_with(move |head| redirect(if name_in(head) == "moved" { &away } else { &moved }));
    let url = home.url("/list").replace("//", "//me:a%40b@");
    serve(&site_with(&feed_section(&url, ""))).log_line("list feed: fetched");

    let sent = format!("authorization: basic {}", data_encoding::BASE64.encode(b"me:a@b"));
    let at_home =
        home.requests().into_iter().map(|head| head.matches(&sent.to_lowercase()).count());
    assert_eq!(at_home.collect::<Vec<_>>(), [1, 1]);
    assert!(!mirror.requests()[0].contains("authorization"));
}

#[test]
fn validators_go_only_to_the_url_that_gave_them() {
    let server = Server::new(ok(""));
    let point_at = |target: &'static str| {
        server.answer_with(move |head| match name_in(head) {
            "latest" => redirect(target),
            _ if head.contains("if-") => response("304 Not Modified", "", ""),
            name => response("200 OK", "ETag: \"same\"\r\n", format!("{name}.example\n")),
        });
    };
    point_at("/second");
    let daemon = serve(&site_with(&feed_section(&server.url("/latest"), "refresh = '1s'")));
    wait_until("a second round", || server.requests().len() >= 4);
    let conditional = server.requests().into_iter().map(|head| head.contains("if-none-match"));
    assert_eq!(conditional.take(4).collect::<Vec<_>>(), [false, false, false, true]);

    point_at("/first");
    wait_until("the rollback", || daemon.policy().blocks("a@first.example"));
}

#[test]
fn an_older_file_that_is_put_back_is_noticed_by_its_date() {
    let dated = |day: &str, list| {
        response("200 OK", &format!("Last-Modified: {day} Jan 2026 00:00:00 GMT\r\n"), list)
    };
    let (server, daemon) = subscribed(dated("Fri, 02", "new.example\n"), "");
    let older = dated("Thu, 01", "old.example\n");
    server.answer_with(move |head| match head.contains("if-modified-since") {
        true => response("304 Not Modified", "", ""),
        false => older.clone(),
    });
    refetch(&daemon);
    wait_until("the rollback", || daemon.policy().blocks("a@old.example"));
}

#[test]
fn a_server_that_asks_for_a_pause_gets_it() {
    let (server, daemon) = subscribed(ok(domains(0..10)), "refresh = '1s'");
    let (asked, times) = std::sync::mpsc::channel();
    server.answer_with(move |_| {
        _ = asked.send(Instant::now());
        response("429 Too Many Requests", "Retry-After: 3\r\n", "")
    });
    failure(&daemon, "asked to wait for 3s");
    let [first, second] = [(); 2].map(|()| times.recv_timeout(PATIENCE).unwrap());
    assert!(second - first >= Duration::from_secs(3));
}

#[test]
fn compressed_lists_other_formats_and_indexes_are_feeds_too() {
    let list = domains(0..10);
    let json = serde_json::to_vec(&list.lines().collect::<Vec<_>>()).unwrap();
    for (path, answer) in [
        ("/list.txt.zst", ok(zstd::encode_all(list.as_bytes(), 1).unwrap())),
        ("/list.json.gz", response("200 OK", "Content-Encoding: gzip\r\n", gzip(gzip(&json)))),
        ("/feed.json", ok(&json)),
        ("/list.index", ok(gzip(compiled(&list)))),
        ("/unframed", Answer::Whole(format!("HTTP/1.0 200 OK\r\n\r\n{list}").into())),
    ] {
        let daemon = serve(&site_with(&feed_section(&Server::new(answer).url(path), "")));
        daemon.log_line("fetched 10 entries");
        assert!(daemon.policy().blocks("a@spam9.example"), "{path}");
    }
}

/// They are only read; nothing is fetched.
#[test]
fn the_manuals_settings_are_valid() {
    let lists = |settings: String| Site::new(&settings, &[]).settings().lists.len();
    let settings = ["feeds", "recipes"].into_iter().flat_map(blocks_in);
    let settings = settings.filter(|it| it.contains("source = "));
    assert_eq!(settings.map(lists).collect::<Vec<_>>(), [1; 4]);
}

#[test]
fn a_slip_in_the_settings_puts_no_secret_in_the_log() {
    let daemon = serve(&site_with(""));
    let slips = [
        "[[list]]\nsource = 'https://me:s3cret@127.0.0.1/x",
        "live = 'redis://:s3cret@db'",
        "live = 'redis://:my s3cret@db'",
        "[live]\nfleet = 'redis://:my \"s3cret@db",
    ];
    for (round, slip) in slips.into_iter().enumerate() {
        daemon.configure(slip);
        // The command reads the settings itself, and would not get as far as the daemon.
        daemon.signal(Signal::HUP);
        let reload = daemon.run(&["reload"]);
        assert!(reload.stderr.contains("://***"), "{reload:?}");
        wait_until("its line in the log", || daemon.log().matches("reload failed").count() > round);
        for said in [reload.stderr, daemon.log()] {
            assert!(!said.contains("s3cret"), "{said}");
        }
    }
}

#[test]
fn a_url_in_place_of_a_file_shows_no_secret() {
    let site = site_with("");
    for source in ["https://u:s3cret@feed.test/x", "u:s3cret@feed.test/x"] {
        let ran = site.run(&["lint", source]);
        assert!(ran.stderr.contains("like a URL") && !ran.stderr.contains("s3cret"), "{ran:?}");
    }
}

#[test]
fn a_slip_in_a_variable_shows_no_secret() {
    let site = site_with("");
    let mut lint = site.command(&["lint"]);
    let ran = crate::support::run(lint.env("BLOOMGATE_LIVE", "redis://:s3cret@db"), "");
    assert!(ran.stderr.contains("://***") && !ran.stderr.contains("s3cret"), "{ran:?}");
}
