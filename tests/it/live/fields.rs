//! Live entries of every field, and the commands that ask about them.

use super::entries;
use crate::support::milter::Mail;
use crate::support::{Site, assert_says, run, wait_until};

/// An entry, and a value that it matches as one types it.
pub const EVERY_FIELD: [(&str, &str); 10] = [
    ("198.51.100.0/24", "198.51.100.7"),
    ("203.0.113.10-203.0.113.40", "client:203.0.113.40"),
    ("2001:db8:7::/48", "2001:db8:7::1"),
    ("client:dyn.pool.test", "client:a.dyn.pool.test"),
    ("helo:*.bot.test", "helo:a.bot.test"),
    (r#"name:"Jane \"J\" Doe""#, r#"name:jane "j" doe"#),
    (r#"subject:"act now #1""#, r#"subject:"Do ACT NOW #1!""#),
    ("header:/^X-Mailer: bulk/", "header:X-Mailer: bulk 7"),
    ("link:drop@box.test", "link:mailto:drop@box.test"),
    ("link:evil.test", "link:https://www.evil.test/a?b"),
];

#[test]
fn an_entry_of_each_field_is_added_found_explained_restored_and_removed() {
    let daemon = Site::blocking("", "").serve(&["policy"]);
    for (entry, value) in EVERY_FIELD {
        assert_eq!(daemon.run(&["check", value]).status, 0, "{value}");
        assert_eq!(daemon.run(&["add", entry]).ok(), "1 added\n", "{entry}");
        assert_eq!(daemon.run(&["check", value]).status, 1, "{value}");
        assert_says(&daemon.run(&["explain", value]).stdout, &["block (reject)", "was added by"]);
        assert_eq!(daemon.run(&["entries", entry]).ok().lines().count(), 1, "{entry}");
    }
    assert_says(&daemon.run(&["status"]).ok(), &["10 (client, helo, name, subject, header, link)"]);
    assert_says(&daemon.run(&["lint"]).ok(), &["list live: 10 entries"]);
    let urls = daemon.run(&["check", "https://evil.test/", "link:evil.test/?to=a@b.test"]).stdout;
    assert_eq!(urls.matches("block\t").count(), 2, "{urls}");
    assert_says(&daemon.run(&["check", "198.51.100.0/24"]).stderr, &["is not one address"]);
    let by_name = daemon.run(&["check", "a@clean.test", "--client-name=b.dyn.pool.test"]);
    assert_says(&by_name.stdout, &["block\t", "client b.dyn.pool.test"]);

    let backup = daemon.run(&["entries", "--json"]).ok();
    let fresh = Site::new("", &[("backup.json", &backup)]);
    fresh.run(&["add", "--restore", "backup.json"]).ok();
    assert_eq!(fresh.run(&["entries", "--json"]).ok(), backup);
    let listing = fresh.run(&["entries"]).ok();
    assert_eq!(run(&mut fresh.command(&["remove"]), listing).ok(), "10 removed\n");
    for (entry, value) in EVERY_FIELD {
        assert_eq!(daemon.run(&["remove", entry]).ok(), "1 removed\n", "{entry}");
        assert_eq!(daemon.run(&["check", value]).status, 0, "{value}");
    }
}

#[test]
fn entries_of_other_fields_refuse_mail_until_they_expire() {
    let daemon = Site::blocking("", "").serve(&["milter"]);
    let plain = Mail::from("<a@clean.test>");
    let mails = [
        ("198.51.100.0/24", Mail { client: "198.51.100.7", ..plain }),
        ("subject:\"act now\"", Mail { headers: &[("Subject", "Act now")], ..plain }),
        ("link:evil.test", Mail { body: "see http://evil.test/\r\n", ..plain }),
    ];
    for (entry, mail) in mails {
        daemon.run(&["add", "--for=1h", entry]).ok();
        assert!(daemon.milter().send(mail).is_rejected(), "{entry}");
        daemon.run(&["add", "--for=1s", entry]).ok();
    }
    let passes = |(_, mail): &(&str, Mail)| !daemon.milter().send(*mail).is_rejected();
    wait_until("the expiry", || mails.iter().all(passes));
}

#[test]
fn the_field_flag_holds_for_arguments_too() {
    let site = Site::new("", &[]);
    site.run(&["add", "--field=link", "evil.test"]).ok();
    site.run(&["add", "--field=subject", "act now"]).ok();
    assert_eq!(entries(&site), ["link:evil.test", "subject:\"act now\""]);
    assert_eq!(site.run(&["remove", "--field=link", "evil.test"]).ok(), "1 removed\n");
    site.run(&["add", "name:Jane Doe"]).fails(&["the shell takes one pair of quotes away"]);
}

#[test]
fn a_change_says_where_it_does_less_than_expected() {
    let list = "198.51.100.0/24\nlink:evil.test\nsubject:\"act now\"\nhelo:good.test OK\n";
    let daemon = Site::blocking(list, "").serve(&["policy"]);
    for (entry, line) in [("198.51.100.7", 1), ("link:a.evil.test", 2), ("subject:\"act now!\"", 3)]
    {
        let said = daemon.run(&["remove", entry]).ok();
        assert_says(&said, &["still blocked", &format!("block.txt:{line}"), "add --as allow"]);
        assert_eq!(daemon.run(&["add", "--as=allow", entry]).ok(), "1 added\n");
    }
    assert_says(&daemon.run(&["add", "helo:good.test"]).ok(), &["still passes", "block.txt:4"]);
    assert_says(&daemon.run(&["add", "10.0.0.0/8 OK"]).stderr, &["[exempt]"]);
    assert_says(&daemon.run(&["add", "127.0.0.1"]).stderr, &["`relays`"]);
    assert_eq!(daemon.run(&["add", "subject:\"zq offer\" REJECT"]).stderr, "");
}

#[test]
fn what_explain_suggests_turns_the_verdict() {
    let list = "198.51.100.0/24\nhelo:bot.test\nlink:evil.test\nsubject:/zq$/\nname:/^zq/\n";
    let daemon = Site::blocking(list, "").serve(&["policy"]);
    let long = format!("subject:{} it's \"zq", "long ".repeat(50));
    let blocked = ["198.51.100.7", "helo:a.bot.test", "link:http://a.evil.test/", &long, "name:Zq"];
    let passing = ["203.0.113.7", "client:a.test", "helo:a.test", "link:a.test", "subject:xq 7"];
    for value in blocked.into_iter().chain(passing) {
        let before = daemon.run(&["explain", "--json", value]);
        let answer: serde_json::Value = serde_json::from_str(&before.stdout).unwrap();
        let [kind, entry] = ["kind", "entry"].map(|key| answer["suggestions"][0][key].as_str());
        daemon.run(&["add", "--as", kind.expect(value), entry.unwrap()]).ok();
        assert_eq!(daemon.run(&["check", value]).status, 1 - before.status, "{value}");
    }
    let unsafe_to_block = daemon.run(&["explain", "link:google.com"]).ok();
    assert!(unsafe_to_block.contains("would block") && !unsafe_to_block.contains("bloomgate add"));
    assert_says(&daemon.run(&["explain", "header:X: y"]).ok(), &["No list has header entries."]);
}
