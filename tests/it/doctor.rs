//! `bloomgate doctor` finds each usual reason that a listed sender gets through.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{XattrFlags, setxattr};

use crate::feeds::server::{Server, ok, response};
use crate::support::manual::blocks_for_mta;
use crate::support::{Daemon, Site, wait_until};

/// The problems that are found with these settings of a mail server, each with its fix.
fn problems_with(site: &Site, mta: &str, its_settings: &str, args: &[&str]) -> Vec<String> {
    site.write_long_ago("mta/main.cf", its_settings);
    let ran = site
        .run(&[&["doctor", "--json", "--mta", mta, "--mta-config", "mta/main.cf"], args].concat());
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    let found = report["findings"].as_array().unwrap().iter().filter(|it| it["level"] == "problem");
    let found: Vec<_> = found
        .map(|it| format!("{} => {}", it["finding"].as_str().unwrap(), it["fix"].as_str().unwrap()))
        .collect();
    assert_eq!(ran.status, i32::from(!found.is_empty()));
    found
}

/// With a mail server that is set up right.
fn problems(daemon: &Daemon, args: &[&str]) -> Vec<String> {
    let smtpd_conf = format!(
        "filter bg proc-exec \"bloomgate opensmtpd-filter --policy {}\"\nlisten on all filter bg",
        daemon.socket("policy")
    );
    problems_with(daemon, "opensmtpd", &smtpd_conf, args)
}

#[track_caller]
fn assert_found(found: Vec<String>, expected: &[&str]) {
    let is_as_expected = found.len() == expected.len()
        && found.iter().zip(expected).all(|(problem, text)| problem.contains(text));
    assert!(is_as_expected, "expected {expected:?}, found {found:#?}");
}

#[test]
fn a_stopped_daemon_and_wrong_settings_are_found() {
    let site = Site::blocking("spam.example", "");
    assert_found(problems_with(&site, "exim", "", &[]), &["no daemon is running"]);
    site.configure("no_such_key = 1");
    assert_found(problems_with(&site, "exim", "", &[]), &["no_such_key"]);
}

#[test]
fn files_that_are_newer_than_what_serves_are_found() {
    let daemon = Site::blocking("spam.example", "watch = false").serve(&["policy"]);
    assert_found(problems(&daemon, &["a@spam.example"]), &[]);
    daemon.write("block.txt", "spam.example\nnew.example\nbroken@@\n");
    daemon.write("bloomgate.toml", daemon.read("bloomgate.toml") + "\n");
    assert_found(
        problems(&daemon, &["a@new.example"]),
        &["settings have changed", "is older than", "no entry matches"],
    );
    daemon.run(&["reload"]).ok();
    assert_found(problems(&daemon, &["a@new.example"]), &["block.txt:3"]);
    fs::remove_file(daemon.path("block.txt")).unwrap();
    assert_eq!(daemon.run(&["reload"]).status, 2);
    assert!(problems(&daemon, &[])[0].contains("the last reload failed"));
}

#[test]
fn settings_that_let_listed_senders_through_are_found() {
    for (top, keys, expected) in [
        ("dry_run = true", "", "dry_run is set"),
        ("", "action = 'log'", "list block only logs"),
        ("headers = []", "", "not checked against From"),
        ("exempt.networks = ['0.0.0.0/0']", "", "all mail from 0.0.0.0/0 is exempt"),
    ] {
        let settings = format!("{top}\n[[list]]\nsource = 'block.txt'\n{keys}");
        let daemon = Site::new(&settings, &[("block.txt", "spam.example")]).serve(&["policy"]);
        assert_found(problems(&daemon, &[]), &[expected]);
    }
}

#[test]
fn the_reason_for_one_sender_is_found() {
    let list = "spam.example\nfriend@spam.example OK\n@alone.example\naccess.example REJECT\n";
    let daemon = Site::blocking(list, "exempt.networks = ['192.0.2.0/24']").serve(&["policy"]);
    daemon.write("mail.eml", "Return-Path: <bounce@bulk.example>\nFrom: a@access.example\n\n");
    daemon.write("both.eml", "Return-Path: <a@sub.alone.example>\nFrom: a@sub.alone.example\n\n");
    let blocked = daemon.run(&["doctor", "a@spam.example", "--mta=exim", "--mta-config=block.txt"]);
    assert!(blocked.stdout.contains("read `outcome=`"));
    for (args, expected) in [
        (&["a@spam.example", "--client=192.0.2.9"][..], "out of `networks`"),
        (&["a@spam.example", "--recipient=postmaster@ours.example"], "out of `recipients`"),
        (&["friend@spam.example"], "block.txt:2"),
        (&["a@sub.alone.example"], "covers that domain alone"),
        (&["--message=both.eml"], "a@sub.alone.example passes, because"),
        (&["a@access.example"], "covers the envelope only"),
        (&["--message=mail.eml"], "set headers = "),
        (&["a@other.example"], "bloomgate add 'a@other.example'"),
        (&["other.example"], "bloomgate add 'other.example'"),
        (&["<>"], "would block all bounces"),
        (&["a@other.example", "--client=192.0.2.9"], "a live entry would not block it either"),
    ] {
        assert_found(problems(&daemon, args), &[expected]);
    }
}

#[test]
fn the_advice_fits_the_field() {
    let list = "198.51.100.0/24\n198.51.100.7 OK\nlink:@alone.test\nlink:a@box.test\nshop.test\n";
    let daemon = Site::blocking(list, "").serve(&["policy"]);
    for (value, expected) in [
        ("198.51.100.7", "block the client with a more specific entry"),
        (
            "203.0.113.7",
            "no entry matches the client\n         fix: run: bloomgate add '203.0.113.7'",
        ),
        ("helo:a.test", "bloomgate add 'helo:a.test'"),
        ("subject:zq offer", "bloomgate add 'subject:\"zq offer\"'"),
        ("header:X-Zq: a@b.test", "write a regex for it"),
        ("link:www.alone.test", "link \"www.alone.test\" passes, because"),
        ("link:shop.test", "is about senders, and does not match a link"),
        ("link:a@box.test", "link entries need the message itself"),
        ("gmail.com", "list single senders"),
    ] {
        let said = daemon.run(&["doctor", value, "--mta=exim", "--mta-config=block.txt"]).stdout;
        assert!(said.contains(expected) && !said.contains("often differs"), "{value}: {said}");
    }
}

#[test]
fn a_feed_that_is_stale_or_never_loaded_is_found() {
    let server = Server::new(response("503 Busy", "", ""));
    let section = crate::feeds::feed_section(&server.url("/"), "refresh = '1s'");
    let daemon = crate::feeds::serve(&crate::feeds::site_with(&section));
    crate::feeds::failure(&daemon, "503");
    assert_found(problems(&daemon, &[]), &["has never loaded: the server answered 503"]);
    server.answer(ok("spam.example\n"));
    wait_until("all to be well", || problems(&daemon, &[]).is_empty());
    server.answer(response("410 Gone", "", ""));
    wait_until("a stale feed", || problems(&daemon, &[]).concat().contains("is stale"));
}

#[test]
fn the_manuals_lines_pass_and_lines_that_miss_the_daemon_do_not() {
    let daemon = Site::blocking("spam.example", "").serve(&["policy", "milter", "socketmap"]);
    let manual = |mta: &str, blocks: std::ops::Range<usize>| {
        let text = blocks_for_mta(mta)[blocks].concat();
        let ports = [("10040", "policy"), ("8891", "milter"), ("10041", "socketmap")];
        ports.iter().fold(text, |text, (port, protocol)| {
            let usual = regex::Regex::new(&format!(r"\b{port}\b")).unwrap();
            usual.replace_all(&text, daemon.port(protocol).to_string()).into_owned()
        })
    };
    for (mta, its_settings, expected) in [
        ("exim", manual("exim", 1..7), &[][..]),
        ("exim", manual("exim", 1..7).replace("headers_follow", ""), &["lines for bloomgate 0.2"]),
        ("exim", manual("exim", 1..7) + "bloomgate_removed:", &["lines for bloomgate 0.2"]),
        ("exim", manual("exim", 1..7).replace("body_on_request", ""), &["lines for bloomgate 0.5"]),
        ("exim", manual("exim", 1..7).replace("500M", "1M"), &["only the start"]),
        ("exim", manual("exim", 2..7), &["only the start"]),
        ("exim", manual("exim", 1..7) + "message_size_limit = 1G", &["only the start"]),
        ("exim", manual("exim", 1..7).replace("= true", "= false"), &["without its line ends"]),
        ("exim", manual("exim", 1..5), &["no router"]),
        ("exim", manual("exim", 1..5) + "{HOLD}}\ncontrol = freeze", &["freezes"]),
        (
            "exim",
            manual("exim", 1..3) + "acl_check_rcpt:\naccept hosts = :\n" + &manual("exim", 3..7),
            &["before it asks"],
        ),
        ("exim", manual("exim", 1..4), &["envelope only"]),
        ("exim", manual("exim", 1..3), &["no ACL calls", "envelope only"]),
        ("sendmail", manual("sendmail", 1..2), &[]),
        ("sendmail", manual("sendmail", 3..4), &["envelope only"]),
        ("sendmail", format!("#{}", manual("sendmail", 1..2)), &["names no milter socket"]),
        ("opensmtpd", manual("opensmtpd", 1..2), &[]),
        ("opensmtpd", manual("opensmtpd", 1..2).replace("\nlisten", "\n#"), &["no `listen` line"]),
        (
            "opensmtpd",
            manual("opensmtpd", 1..2).replace(".0.1:", ".0.2:"),
            &["names no policy socket"],
        ),
    ] {
        assert_found(problems_with(&daemon, mta, &its_settings, &[]), expected);
    }
}

#[test]
fn included_files_are_followed() {
    let daemon = Site::blocking("spam.example", "").serve(&["policy", "milter"]);
    let folder = daemon.path("mta").display().to_string();
    for (mta, blocks, main_file) in [
        ("exim", 1..7, ".include_if_exists FOLDER/none\n.include ours"),
        ("exim", 1..7, "DIR = FOLDER\nBG = DIR/ours\n.ifndef BG\nBG = none\n.endif\n.include BG"),
        ("exim", 1..7, "BG = none\nBG == ours\n.include FOLDER/main.cf\n.include \"FOLDER/BG\""),
        ("opensmtpd", 1..2, "include \"FOLDER/ours\" # the filter"),
        ("opensmtpd", 1..2, "file = \"FOLDER/ours\"\ninclude $file"),
        ("sendmail", 1..2, "include(`FOLDER/ours')dnl"),
    ] {
        let lines = blocks_for_mta(mta)[blocks].concat();
        let (usual, protocol) =
            if mta == "sendmail" { ("8891", "milter") } else { ("10040", "policy") };
        let lines = lines.replacen(usual, &daemon.port(protocol).to_string(), 1);
        daemon.write("mta/ours", lines);
        let main_file = main_file.replace("FOLDER", &folder);
        assert_found(problems_with(&daemon, mta, &main_file, &[]), &[]);
        let commented_out = format!("#{}", main_file.replace('\n', "\n#"));
        assert_found(problems_with(&daemon, mta, &commented_out, &[]), &["names no"]);
    }
}

/// Gives a file the ACL `u::rw,g::-,o::-`, with this mask and one entry for a user or a group.
fn set_acl(file: &Path, (tag, id): (u16, u32), mask: u16) {
    let mut entries = [(1, 6, 0), (4, 0, 0), (tag, 6, id), (0x10, mask, 0), (0x20, 0, 0)];
    entries.sort();
    let mut bytes = 2_u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        bytes.extend([tag, permissions].map(u16::to_le_bytes).concat());
        bytes.extend(u32::to_le_bytes(id));
    }
    setxattr(file, "system.posix_acl_access", &bytes, XattrFlags::empty()).unwrap();
}

#[test]
#[ignore = "needs Postfix"]
fn a_postfix_that_misses_the_daemon_or_cannot_open_it_is_found() {
    let sockets =
        "listen.milter = ['inet:127.0.0.1:0', 'unix:queue/bg.sock']\nlisten.mode = '0600'";
    let site = Site::blocking("spam.example", sockets);
    fs::create_dir(site.path("queue")).unwrap();
    let daemon = site.serve(&["policy"]);
    let (milter, policy, queue) =
        (daemon.socket("milter"), daemon.socket("policy"), site.path("queue"));
    let found = |main_cf: &str, options: &str| {
        site.write("mta/master.cf", format!("smtp inet n - y - - smtpd {options}\n"));
        let main_cf = format!(
            "compatibility_level = 3.6\nqueue_directory = {}\n{main_cf}\n",
            queue.display()
        );
        problems_with(&site, "postfix", &main_cf, &[])
    };
    let right = format!("smtpd_milters = {milter}");
    let by_name = format!("ours = {{ {milter}, default_action=accept }}\nsmtpd_milters = $ours");
    let outside = format!("smtpd_milters = unix:{}/bg.sock", queue.display());
    for (main_cf, options, expected) in [
        (&*right, "", &[][..]),
        (&by_name.replace("127.0.0.1", "localhost"), "", &[]),
        ("", "", &[&*format!("set `smtpd_milters = {{ {milter}, ")]),
        (&format!("smtpd_milters = {policy}"), "", &["does not ask this daemon"]),
        (&right, "-o smtpd_milters=", &["in master.cf"]),
        (&right, "-o receive_override_options=no_milters", &["no_milters"]),
        (&right, "-o smtpd_proxy_filter=127.0.0.1:10024", &["has smtpd_proxy_filter"]),
        (
            &format!("smtpd_sender_restrictions = check_policy_service {policy}"),
            "",
            &["envelope only"],
        ),
        (&outside, "", &["runs in a chroot"]),
        ("smtpd_milters = unix:/bg.sock", "", &["user postfix cannot open"]),
    ] {
        assert_found(found(main_cf, options), expected);
    }
    let postfix = nix::unistd::User::from_name("postfix").unwrap().unwrap();
    let (user, group) = ((2, postfix.uid.as_raw()), (8, postfix.gid.as_raw()));
    for (entry, mask, expected) in [
        (user, 6, &[][..]),
        (group, 6, &[]),
        (user, 4, &["cannot open"]),
        ((2, user.1 + 1), 6, &["cannot open"]),
    ] {
        set_acl(&queue.join("bg.sock"), entry, mask);
        assert_found(found("smtpd_milters = unix:bg.sock", ""), expected);
    }
    fs::set_permissions(queue.join("bg.sock"), Permissions::from_mode(0o666)).unwrap();
    assert_found(found("smtpd_milters = unix:bg.sock", ""), &[]);
}

#[test]
#[ignore = "needs Postfix"]
fn entries_that_the_protocol_in_use_never_shows_are_found() {
    let site = Site::blocking("192.0.2.0/24\nhelo:bad.lan\nlink:shop.example", "headers = []");
    let daemon = site.serve(&["milter", "policy", "socketmap"]);
    site.write("mta/master.cf", "smtp inet n - y - - smtpd\n");
    let (policy, map) = (daemon.socket("policy"), daemon.socket("socketmap"));
    for (main_cf, expected) in [
        (format!("smtpd_milters = {}", daemon.socket("milter")), &[][..]),
        (format!("smtpd_sender_restrictions = check_policy_service {policy}"), &["shows no link"]),
        (
            format!("smtpd_client_restrictions = check_client_access socketmap:{map}:client"),
            &["shows no helo, link"],
        ),
    ] {
        let main_cf = format!("compatibility_level = 3.6\n{main_cf}\n");
        assert_found(problems_with(&site, "postfix", &main_cf, &[]), expected);
    }
}

#[test]
fn a_node_that_has_lost_its_fleet_is_found() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let fleet = format!("[live]\nfleet = 'redis://{}'", silent.local_addr().unwrap());
    let daemon = Site::blocking("spam.example", &fleet).serve(&["policy"]);
    assert_found(problems(&daemon, &[]), &["is deferred", "live entries may be missing"]);
    assert!(daemon.run(&["explain", "a@b.test"]).ok().contains("live entries may be missing"));
}
