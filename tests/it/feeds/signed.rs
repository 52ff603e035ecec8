//! Feeds with a `public_key`.

use std::fs;

use minisign::KeyPair;

use super::publisher::Publisher;
use super::*;
use crate::support::manual::snippet;
use crate::support::{BLOOMGATE, run, wait_until};

fn key_of(pair: &KeyPair) -> String {
    format!("public_key = '{}'", pair.pk.to_base64())
}

#[test]
fn a_signed_feed_takes_nothing_unsigned_forged_older_or_foreign() {
    let publisher = Publisher::new();
    let (ours, _) = (publisher.make_key("ours"), publisher.make_key("theirs"));
    publisher.publish_with(&domains(0..10), "--key ours.key");
    publisher.copy_to("older");
    publisher.publish_with(&domains(1..11), "--key ours.key");
    let mut daemon = publisher.node(&key_of(&ours));

    publisher.site.write("other.txt", domains(100..110));
    for flags in ["unsigned", "forged --key theirs.key", "foreign --key ours.key"] {
        publisher.run(&format!("other.txt -o {flags}")).ok();
    }
    publisher.copy_to("edited");
    let edited = publisher.site.read("www/feed.json").replace(r#""entries":10"#, r#""entries":11"#);
    publisher.site.write("edited/feed.json", edited);
    publisher.site.write("half/feed.json", publisher.site.read("foreign/feed.json"));
    for restarts in [false, true] {
        for (folder, cause) in [
            ("unsigned", "there is no signature"),
            ("half", "half copied"),
            ("forged", "is not in public_key"),
            ("older", "is older than"),
            ("foreign", "--name"),
            ("edited", "does not match"),
        ] {
            publisher.serve(folder);
            if restarts {
                daemon.stop();
                daemon = serve(&daemon);
            }
            refetch(&daemon);
            failure(&daemon, cause);
            let blocked = ["a@spam0.example", "a@spam10.example", "a@spam100.example"];
            assert_eq!(blocked.map(|it| daemon.policy().blocks(it)), [false, true, false]);
        }
    }

    // A publisher that has lost its folder is still the same feed.
    fs::remove_dir_all(publisher.file("")).unwrap();
    publisher.publish_with(&domains(2..12), "--key ours.key");
    publisher.serve("www");
    refetch(&daemon);
    wait_until("the new list", || daemon.policy().blocks("a@spam11.example"));
}

#[test]
fn a_key_can_be_added_and_replaced() {
    let publisher = Publisher::of(&domains(0..10));
    let [old, new] = ["old", "new"].map(|name| publisher.make_key(name));
    let daemon = publisher.node("");
    daemon.configure(&publisher.section(&key_of(&old)));
    refetch(&daemon);
    failure(&daemon, "there is no signature");
    assert!(daemon.policy().blocks("a@spam9.example"));

    daemon.write("new.pub", new.pk.to_box().unwrap().to_string().replace('\n', "\r\n"));
    let both = format!("public_key = ['{}', 'new.pub']", old.pk.to_base64());
    daemon.configure(&publisher.section(&both));
    for (last, key) in [(10, "old"), (11, "new")] {
        publisher.publish_with(&domains(0..last + 1), &format!("--key {key}.key"));
        refetch(&daemon);
        wait_until(key, || daemon.policy().blocks(&format!("a@spam{last}.example")));
    }
    publisher.run("list.txt -o www").fails(&["is signed", "--key"]);
}

#[test]
fn the_publisher_signs_nothing_that_was_planted_in_its_folder() {
    let publisher = Publisher::new();
    let pair = publisher.make_key("ours");
    let mut planted = publisher.publish_with(&domains(0..10), "--name planted");
    planted.serial.0 *= 2;
    publisher.site.write("www/feed.json", planted.to_json());
    let signed = publisher.publish_with(&domains(0..11), "--key ours.key");
    assert!(signed.base != planted.base && signed.changes.is_empty());
    assert!(signed.name != planted.name && signed.serial < planted.serial);
    assert_eq!(status(&publisher.node(&key_of(&pair))).entries, 11);
}

#[test]
fn an_ordinary_feed_is_checked_against_the_signature_beside_it() {
    let publisher = Publisher::new();
    let pair = publisher.make_key("ours");
    let offer = |list: &[u8], signed: &[u8], comment: &str| {
        let signature = minisign::sign(None, &pair.sk, signed, Some(comment), None).unwrap();
        publisher.site.write("www/list.gz", list);
        publisher.site.write("www/list.gz.minisig", signature.to_bytes());
    };
    let [first, second] = [0..10, 5..15].map(domains);
    publisher.site.write("www/list.gz", gzip(&first));
    let section = |keys: &str| feed_section(&publisher.server.url("/list.gz"), keys);
    let mut daemon = serve(&site_with(&section("")));
    daemon.log_line("list feed: fetched");
    daemon.configure(&section(&key_of(&pair)));
    refetch(&daemon);
    failure(&daemon, "there is no signature");

    offer(&gzip(&first), &gzip(&first), "timestamp:200\tfile:list.gz");
    refetch(&daemon);
    wait_until("the error to go", || status(&daemon).feed.unwrap().last_error.is_none());
    daemon.stop();
    let daemon = serve(&daemon);
    for (signed, comment, cause) in [
        (&second, "timestamp:100\tfile:list.gz", "is older than"),
        (&first, "timestamp:300\tfile:list.gz", "does not match"),
        (&second, "timestamp:300\tfile:other.gz", "another file"),
    ] {
        offer(&gzip(&second), &gzip(signed), comment);
        refetch(&daemon);
        failure(&daemon, cause);
        assert!(!daemon.policy().blocks("a@spam14.example"));
    }
    // As from a store that keeps its files compressed.
    offer(&gzip(&second), second.as_bytes(), "timestamp:300\tfile:list.gz");
    refetch(&daemon);
    wait_until("the new list", || daemon.policy().blocks("a@spam14.example"));
}

#[test]
fn a_wrong_public_key_is_refused_without_being_shown() {
    let publisher = Publisher::new();
    publisher.make_key("ours");
    let secret = publisher.site.read("ours.key").lines().nth(1).unwrap().to_owned();
    for value in [&secret, "", "missing.pub", "ca.pem"] {
        let site = site_with(&publisher.section(&format!("public_key = '{value}'")));
        let ran = site.run(&["check", "a@example.com"]);
        assert!(!ran.stderr.contains(&secret));
        ran.fails(&["public_key is neither"]);
    }
    site_with(&publisher.section("public_key = []")).run(&["lint"]).fails(&["public_key"]);
    Site::new("[[list]]\nsource = 'ca.pem'\npublic_key = 'x'", &[])
        .run(&["lint"])
        .fails(&["public_key"]);
}

#[test]
#[ignore = "needs minisign"]
fn minisign_itself_makes_the_keys_and_agrees_on_signatures() {
    let publisher = Publisher::new();
    let shell = |script: &str| {
        let script = script
            .replace("bloomgate ", &format!("{BLOOMGATE} "))
            .replace("/srv/www/senders", "www");
        run(Command::new("sh").args(["-ec", &script]).current_dir(publisher.site.path("")), "")
    };
    publisher.site.write("senders.txt", domains(0..10));
    shell(&snippet("feeds", "minisign -G")).ok();
    let signature = publisher.manifest().signature.unwrap();
    shell(&format!("minisign -V -p feed.pub -m www/feed.json -x www/{signature}")).ok();
    let key = format!("public_key = '{}'", publisher.site.path("feed.pub").display());
    assert!(publisher.node(&key).policy().blocks("a@spam9.example"));

    // Signed by hand: a delta feed, and an ordinary one.
    shell("rm -r www; bloomgate publish senders.txt -o www; cp senders.txt www").ok();
    shell("minisign -S -s feed.key -m www/feed.json www/senders.txt").ok();
    publisher.node(&key);
    let site = site_with(&feed_section(&publisher.server.url("/senders.txt"), &key));
    serve(&site).log_line("fetched 10 entries");

    shell("printf 'word\\nword\\n' | minisign -G -s locked.key -p locked.pub").ok();
    publisher.run("senders.txt -o www --key locked.key").fails(&["minisign -C -W"]);
    shell("echo word | minisign -C -W -s locked.key").ok();
    publisher.run("senders.txt -o www --key locked.key").ok();
}
