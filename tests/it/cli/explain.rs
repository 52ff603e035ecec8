use super::LIST;
use crate::support::{Site, assert_says, run};

#[test]
fn explain_tells_why_a_listed_sender_gets_through() {
    let site = Site::blocking(&format!("{LIST}friend@spam.example OK\ntypo@@broken.example\n"), "");
    let explain = |address| site.run(&["explain", address]);
    assert_says(
        &explain("friend@spam.example").ok(),
        &["is listed, but allowed by", "block.txt:5"],
    );
    assert_says(
        &explain("a@mail.alone.example").ok(),
        &["block.txt:3", "covers that domain alone"],
    );
    assert_says(&explain("typo@broken.example").ok(), &["block.txt:6 was skipped"]);
    assert_says(
        &site.run(&["explain", "a@spam.example", "--recipient", "abuse@r.test"]).ok(),
        &["exempt"],
    );

    let ran = explain("old@example.com");
    assert_eq!(ran.status, 1);
    assert_says(
        &ran.stdout,
        &["block (reject)", "block.txt:4", "in From alone, mail passes", "No daemon is running"],
    );
    let domain = explain("spam.example");
    assert!(domain.status == 1 && !domain.stdout.contains("bloomgate add"), "{}", domain.stdout);
    explain("spammer").fails(&["neither an address nor a domain"]);
}

#[test]
fn explain_names_the_address_to_block_in_a_message() {
    let site = Site::blocking(LIST, "");
    let mail =
        "Return-Path: <bounce-1@bulk.example>\nFrom: \"News\"\n <o'neil+x@news.example>\n\nhello";
    let text = run(&mut site.command(&["explain", "--message", "-"]), mail).ok();
    let first = text.lines().find(|line| line.starts_with("To block"));
    assert_eq!(first, Some(r"To block the From address: bloomgate add 'o'\''neil@news.example'"));
}

#[test]
fn explain_and_status_tell_what_the_daemon_has_loaded() {
    let site = Site::blocking(LIST, "watch = false");
    site.run(&["status"]).fails(&["no daemon is running"]);
    let _daemon = site.serve(&["policy"]);
    site.write("block.txt", "new@example.com\n");
    assert_says(&site.run(&["explain", "new@example.com"]).ok(), &["has changed on disk"]);
    assert_says(&site.run(&["status"]).ok(), &["block  reject  sender", "outdated"]);
    site.write("bloomgate.toml", site.read("bloomgate.toml") + "\n");
    for args in [&["status"][..], &["explain", "new@example.com"]] {
        assert_says(&site.run(args).ok(), &["The settings have changed"]);
    }
    site.run(&["reload"]).ok();
    assert_eq!(site.run(&["explain", "new@example.com"]).status, 1);
    assert_says(
        &site.run(&["status", "--json"]).ok(),
        &["\"entries\": 1,", "\"state\": \"current\""],
    );
}

#[test]
fn explain_suggests_only_entries_that_would_change_the_verdict() {
    let list = "spam.example\nfriend@spam.example OK\nnice.spam.example OK\nx@y.example recipient=ann@r.test";
    let site = Site::blocking(list, "");
    let suggests =
        |words: &[&str]| site.run(&[&["explain"], words].concat()).stdout.contains("bloomgate add");
    assert!(suggests(&["a@spam.example"]) && suggests(&["a@nice.spam.example"]));
    assert!(!suggests(&["friend@spam.example"]));
    assert!(!suggests(&["a@clean.example", "--recipient", "postmaster@r.test"]));
    let own = site.run(&["explain", "x@y.example", "--recipient", "ann@r.test"]).stdout;
    assert_says(&own, &["add --as allow 'x@y.example recipient=ann@r.test'"]);
    assert_eq!(own.matches("bloomgate add").count(), 1, "{own}");
}

#[test]
fn explain_names_an_entry_whose_conditions_are_not_met() {
    let site = Site::blocking("shop.example recipient=bo@r.test\nn*@* client=192.0.2.0/24", "");
    let text = site.run(&["explain", "news@shop.example", "--recipient", "ann@r.test"]).ok();
    assert_says(
        &text,
        &["block.txt:1) does not count: it has conditions", "block.txt:2) does not"],
    );
    let text = site.run(&["explain", "a@other.example", "--recipient", "ann@r.test"]).ok();
    assert!(!text.contains("does not count"), "{text}");
}

#[test]
fn an_address_is_found_in_whatever_was_pasted_around_it() {
    let site = Site::blocking("bob@spam.test\nhelo:bot.test", "");
    site.serve(&["policy"]).stop();
    for text in [
        "“bob@spam.test”",
        "sender=bob@spam.test",
        "address=<bob@spam.test>",
        "2027-01-02 1tX-0A <= bob@spam.test H=mx.test [192.0.2.1] P=esmtp",
        "H=(pc.bot.test) [192.0.2.1] F=<a@clean.test> rejected RCPT <ann@own.test>",
        "qmgr[1]: 4X: from=<bob@spam.test>, size=1\nqmgr[1]: 4X: removed",
        "reject: RCPT from x[192.0.2.1]: 550 5.7.1 No (ref 0123456789); from=<a@clean.test> helo=<bot.test>",
    ] {
        let ran = site.run(&["explain", text]);
        assert!(ran.stdout.starts_with("block (reject)"), "{text}: {ran:?}");
    }
}

#[test]
fn a_tagged_sender_a_domain_and_an_allowed_sender_have_their_next_steps() {
    let site =
        Site::blocking("news.test TAG\npartner.test OK\nown@x.test recipient=ann@r.test", "");
    let explain = |text| site.run(&["explain", text]).stdout;
    assert_says(&explain("a@news.test"), &["add --as allow 'a@news.test'", "add 'a@news.test'"]);
    assert_says(&explain("new.test"), &["all senders at this domain: bloomgate add 'new.test'"]);
    assert_says(&explain("a@partner.test"), &["it is allowed by", "block.txt:2"]);
    let _daemon = site.serve(&["policy"]);
    let added = site.run(&["add", "--as=allow", "own@x.test"]);
    assert_says(
        &(added.stdout + &added.stderr),
        &["still kept from the recipients", "block.txt:3"],
    );
}
