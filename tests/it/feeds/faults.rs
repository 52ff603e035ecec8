//! No bad answer replaces a good copy.

use bloomgate::catalog::ListState;

use super::server::{Answer, Server, ok, redirect, response};
use super::*;
use crate::support::tls::authority;
use crate::support::wait_until;

fn raw(headers: &str, body: &str) -> Vec<u8> {
    format!("HTTP/1.1 200 OK\r\n{headers}\r\n{body}").into()
}

#[test]
fn no_bad_answer_replaces_the_good_copy() {
    let (server, mut daemon) = subscribed(ok(domains(0..10)), "max_size = '100 kB'");
    let other = domains(100..200);
    let too_much = other.repeat(100);
    let chunk = format!("{:x}\r\n{other}\r\n", other.len());
    let (packed, index) = (gzip(&other), compiled(&other));
    let mut flipped = index.clone();
    flipped[index.len() / 4] ^= 1;
    // Neighbours differ in their text, so that no error is taken for the next one's.
    for (answer, cause) in [
        (response("500 Oops", "", &other), "answered 500"),
        (response("404 Not Found", "", &other), "answered 404"),
        (response("403 Forbidden", "", ""), "check the URL and token_file"),
        (response("206 Partial Content", "", &other), "answered 206"),
        (ok(format!("<!DOCTYPE html>\n<p>\n{other}")), "HTML"),
        (ok(""), "is empty"),
        (Answer::Whole(raw("Content-Length: 9999\r\n", &other)), "cut off or damaged"),
        (ok("# nothing today\n"), "from 10 to 0"),
        (Answer::Whole(raw("Transfer-Encoding: chunked\r\n", &chunk)), "cut off or damaged"),
        (ok(domains(100..104)), "from 10 to 4"),
        (Answer::Broken(raw("", &other)), "cut off or damaged"),
        (Answer::Whole(raw("", &other[..other.len() - 3])), "middle of a line"),
        (ok(&packed[..packed.len() - 4]), "cut off or damaged"),
        (ok(&index[..index.len() - 100]), "index is damaged"),
        (ok("Service is down, come back later\n"), "no readable entry"),
        (ok(flipped), "index is damaged"),
        (ok(&too_much), "larger than 100.0 kB"),
        (ok(gzip(gzip(gzip(&other)))), "over and over"),
        (ok(gzip(&too_much)), "larger than 100.0 kB"),
        (redirect(&format!("http://127.0.0.1:{}/list.txt", server.port)), "not https"),
        (Answer::Whole(raw("", &too_much)), "larger than 100.0 kB"),
        (redirect("/again"), "more than 5 times"),
        (ok(zstd::encode_all(&gzip(&too_much)[..], 1).unwrap()), "larger than 100.0 kB"),
        (Answer::Broken(Vec::new()), "no answer"),
    ] {
        server.answer(answer);
        refetch(&daemon);
        failure(&daemon, cause);
        let mut policy = daemon.policy();
        assert!(policy.blocks("a@spam9.example") && !policy.blocks("a@spam100.example"), "{cause}");
    }
    daemon.stop();
    let daemon = serve(&daemon);
    assert!(daemon.policy().blocks("a@spam9.example"));

    server.answer(ok(&other));
    refetch(&daemon);
    wait_until("the good answer", || daemon.policy().blocks("a@spam100.example"));
    assert!(!daemon.policy().blocks("a@spam9.example"));
    wait_until("the error to go", || status(&daemon).feed.unwrap().last_error.is_none());
}

#[test]
fn a_trickling_server_is_given_up_on_and_delays_nothing_else() {
    let slow = Server::new(Answer::Endless(raw("", &domains(0..10))));
    let site = site_with(&format!(
        "{}[[list]]\nsource = 'local.txt'\n",
        feed_section(&slow.url("/"), "timeout = '1s'")
    ));
    site.write("local.txt", "local.example");
    let daemon = serve(&site);
    assert!(daemon.policy().blocks("a@local.example"));
    failure(&daemon, "longer than 1s");
    assert_eq!(status(&daemon).state, ListState::NeverLoaded);
    assert!(!daemon.policy().blocks("a@spam0.example"));
    let shown = daemon.run(&["status"]);
    assert!(shown.stdout.contains("has never loaded: the answer took longer"), "{shown:?}");
}

#[test]
fn a_certificate_from_another_authority_is_refused() {
    let server = Server::new(ok(domains(0..10)));
    let site = site_with(&feed_section(&server.url("/"), ""));
    site.write("ca.pem", authority("other").pem());
    let daemon = serve(&site);
    failure(&daemon, "certificate");
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn a_shrink_is_taken_only_on_purpose() {
    let (server, daemon) = subscribed(ok(domains(0..100)), "");
    let accept = |name| daemon.run(&["accept-shrink", name]);
    assert!(accept("feed").stderr.contains("is not held back"));
    assert!(accept("food").stderr.contains("no list is named"));

    server.answer(ok(domains(0..50)));
    refetch(&daemon);
    daemon.log_line("fetched 50 entries");
    server.answer(ok(domains(0..23)));
    refetch(&daemon);
    failure(&daemon, "bloomgate accept-shrink feed");
    // A reload is about something else.
    server.answer(ok(domains(0..24)));
    refetch(&daemon);
    failure(&daemon, "from 50 to 24");

    // The administrator has agreed to 24 entries, not to 3.
    server.answer(ok(domains(0..3)));
    assert!(accept("feed").stderr.contains("from 50 to 3"));
    assert!(daemon.policy().blocks("a@spam49.example"));
    accept("feed").ok();
    assert!(!daemon.policy().blocks("a@spam49.example"));

    server.answer(ok(domains(0..1)));
    refetch(&daemon);
    failure(&daemon, "from 3 to 1");
}

#[test]
fn the_rollback_of_a_sudden_growth_is_no_shrink() {
    let (server, mut daemon) = subscribed(ok(domains(0..20)), "");
    for entries in [2000, 20_000] {
        server.answer(ok(domains(0..entries)));
        refetch(&daemon);
        daemon.log_line(&format!("fetched {entries} entries"));
    }
    daemon.stop();
    let daemon = serve(&daemon);
    // It never had this size.
    server.answer(ok(domains(0..200)));
    refetch(&daemon);
    failure(&daemon, "from 20000 to 200 ");
    server.answer(ok(domains(0..22)));
    daemon.configure(&feed_section(&server.url("/list.txt"), "refresh = '1s'"));
    refetch(&daemon);
    daemon.log_line("fetched 22 entries");
}

#[test]
fn blocks_are_deferred_until_an_allow_feed_has_loaded() {
    let server = Server::new(response("503 Busy", "", ""));
    let feed = feed_section(&server.url("/"), "kind = 'allow'\ntrusted = true");
    let site = site_with(&format!("{feed}[[list]]\nsource = 'local.txt'\n"));
    site.write("local.txt", "spam.example");
    let daemon = serve(&site);
    failure(&daemon, "503");
    assert!(daemon.policy().sender("friend@spam.example").starts_with('4'));
    server.answer(ok("friend@spam.example\n"));
    refetch(&daemon);
    daemon.log_line("list feed: fetched");
    assert!(!daemon.policy().blocks("friend@spam.example"));
    assert!(daemon.policy().blocks("other@spam.example"));
}

#[test]
fn wrong_settings_are_named_without_the_url() {
    for (url, keys, cause) in [
        ("http://127.0.0.1/hunter2", "", "needs an https URL"),
        ("https://127.0.0.1:99999/hunter2", "", "not a valid URL"),
        ("https://127.0.0.1/hunter2", "refresh = 6", "refresh: \"6\" is no time"),
        ("https://127.0.0.1/hunter2", "timeout = '0s'", "timeout: \"0s\" is no time"),
        ("https://127.0.0.1/hunter2", "max_size = 'big'", "is no size"),
        ("https://me:hunter2@127.0.0.1/", "token_file = 'token'", "remove one of them"),
    ] {
        let ran = site_with(&feed_section(url, keys)).run(&["check", "a@example.com"]);
        assert!(ran.stderr.contains(cause) && !ran.stderr.contains("hunter2"), "{ran:?}");
    }
}
