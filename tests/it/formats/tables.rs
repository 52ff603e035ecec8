//! What columns mean, the same in CSV, in a database's output and in JSON.

use bloomgate::entry::Field;
use bloomgate::list::ReadOptions;
use serde_json::json;

use super::{Folder, assert_refused, read, try_read};

/// The table, whose cells stand between commas, as each program prints it.
fn printed(table: &str) -> Vec<(&'static str, String)> {
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split(',').collect()).collect();
    let lines = |start: &str, between: &str, end: &str| -> Vec<_> {
        rows.iter().map(|row| format!("{start}{}{end}", row.join(between))).collect()
    };
    let (psql, mysql) = (lines(" ", " | ", ""), lines("| ", " | ", " |"));
    let object = |row: &Vec<&str>| {
        let value = |cell: &str| if cell == "NULL" { json!(null) } else { json!(cell) };
        let fields =
            rows[0].iter().zip(row).map(|(name, cell)| format!("{name:?}:{}", value(cell)));
        format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
    };
    let objects: Vec<_> = rows[1..].iter().map(object).collect();
    vec![
        ("dump.csv", table.into()),
        ("dump", lines("", "\t", "").join("\n")),
        ("dump", lines("", "|", "").join("\n") + "\n(9 rows)\n"),
        ("dump", format!("{}\n---+---\n{}\n(9 rows)\n\n", psql[0], psql[1..].join("\n"))),
        ("dump", format!("+--+\n{}\n+--+\n{}\n+--+\n", mysql[0], mysql[1..].join("\n"))),
        ("dump", objects.join("\n")),
        ("dump", format!("{{\"data\":[{}]}}", objects.join(",\n"))),
    ]
}

#[track_caller]
fn assert_reads(table: &str, options: &ReadOptions, entries: &[&str], problems: &[&str]) {
    for (name, text) in printed(table) {
        let read = try_read(name, &text, options).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(read.texts(), entries, "{text}\n{read:#?}");
        assert_eq!(read.problems.len(), problems.len(), "{text}\n{read:#?}");
        for ((_, cause), wanted) in read.problems.iter().zip(problems) {
            assert!(cause.contains(wanted), "{text}\n{read:#?}");
        }
    }
}

fn columns(text: &str) -> ReadOptions {
    ReadOptions { columns: text.parse().unwrap(), ..Default::default() }
}

fn fields(fields: &[Field]) -> ReadOptions {
    ReadOptions { fields: fields.iter().copied().collect(), ..Default::default() }
}

#[test]
fn mailcow_rows_keep_their_owners() {
    let table = "object,option,value,prefid
ann@own.test,highspamlevel,15,1
ann@own.test,blacklist_from,*@x.test,2
own.test,whitelist_from,a@x.test,3
NULL,blacklist_from,b@x.test,4
,whitelist_from,c@x.test,5
own.test,whitelist_from,y.test,6";
    let entries = ["@x.test recipient=ann@own.test BLOCK", "a@x.test recipient=own.test OK"];
    for options in [ReadOptions::default(), columns("sender=value,recipient=object,action=option")]
    {
        assert_reads(table, &options, &entries, &["no owner", "no owner", "*@"]);
    }
}

#[test]
fn spamassassin_owners_are_the_site_a_domain_or_a_mailbox() {
    let table = "username,preference,value
$GLOBAL,required_score,5.0
$GLOBAL,blacklist_from,a@x.test
@GLOBAL,welcomelist_from,b@x.test
%own.test,blocklist_from,offer*@x.test
ann@own.test,whitelist_from,d@x.test
john.doe,blacklist_from,e@x.test
ann@own.test,unwhitelist_from,b@x.test
ann@own.test,whitelist_from_rcvd,f@x.test x.test";
    let entries = [
        "a@x.test BLOCK",
        "b@x.test OK",
        "offer*@x.test recipient=own.test BLOCK",
        "d@x.test recipient=ann@own.test OK",
    ];
    let problems = ["no mailbox or domain", "cannot be honoured", "cannot be honoured"];
    assert_reads(table, &Default::default(), &entries, &problems);
}

#[test]
fn amavis_and_ispconfig_write_w_and_b() {
    let table = "recipient,email,wb,active
ann@own.test,a@x.test,W,y
@own.test,@.x.test,B,y
@.,@y.test,N,y
ann@own.test,@.,B,y
@.,192.0.2.0/24,B,y
@.,z.test,W,y
@.,b@x.test,B,n
@.,c@x.test,,y
@.,d@x.test,550,y";
    let entries = [
        "a@x.test recipient=ann@own.test OK",
        "x.test recipient=own.test BLOCK",
        "@y.test BLOCK",
        "*@* recipient=ann@own.test BLOCK",
        "192.0.2.0/24 BLOCK",
        "@z.test OK",
    ];
    assert_reads(table, &Default::default(), &entries, &["disabled", "action", "action"]);
    assert_reads("wb,rid,email\nB,7,a@x.test", &Default::default(), &[], &["join"]);
    read("dump", "recipient|sender|wb\n\\x402e|\\x6140782e74657374|B\n")
        .assert_clean(&["a@x.test BLOCK"]);
}

#[test]
fn misp_attributes_go_by_their_type_and_to_ids() {
    let table = format!(
        "uuid,type,value,comment,to_ids
1,email-src,a@x.test,seen at y.test,1
2,domain,x.test,,1
3,domain,context.test,,0
4,email-dst,victim@own.test,,1
5,filename,invoice.zip,,1
6,sha256,{},,1
7,ip-src,192.0.2.7,,1
8,url,https://z.test/,,1
9,email-subject,Invoice,,1",
        "ab".repeat(32)
    );
    assert_reads(
        &table,
        &Default::default(),
        &["a@x.test", "x.test", "192.0.2.7", "link:z.test"],
        &[],
    );
    let named = ["link:x.test", "link:z.test", "subject:\"Invoice\""];
    assert_reads(&table, &fields(&[Field::Link, Field::Subject]), &named, &[]);

    let attribute = |kind, value, to_ids| json!({"type": kind, "value": value, "to_ids": to_ids});
    let event = json!({"Event": {
        "Tag": [{"name": "tlp.white"}],
        "Attribute": [attribute("domain|ip", "x.test|192.0.2.7", true), attribute("domain", "y.test", false)],
        "Object": [{"name": "email", "Attribute": [attribute("email-src", "a@z.test", true)]}],
    }});
    for document in [json!({"response": [event]}), event] {
        read("event.json", document.to_string()).assert_clean(&["x.test", "a@z.test"]);
    }
}

#[test]
fn a_customer_types_one_sender_and_no_list_syntax() {
    let options = columns("sender=what,recipient=who");
    for cell in [
        "/.*/",
        "a@x.test b@x.test",
        "a@x.test OK",
        "a@x.test recipient=bo@own.test",
        "!x.test",
        "client:0.0.0.0/0",
        "0.0.0.0/0",
        "192.0.2.*",
        "link:x.test",
        "0123456789abcdef",
        "\"",
    ] {
        let table = format!("who\twhat\nann@own.test\t{cell}\nbo@own.test\tb@x.test\n");
        let read = try_read("dump", table, &options).unwrap();
        read.assert(&["b@x.test recipient=bo@own.test"], &[(2, "")]);
    }
    let shifted = try_read("dump", "what|who\nx.test|bo@own.test|ann@own.test\n", &options);
    shifted.unwrap().assert(&[], &[(2, "more cells")]);
}

#[test]
fn what_is_not_understood_is_refused_until_columns_explains_it() {
    let owned = ["a@x.test recipient=ann@own.test"];
    for (table, cause, explanation, entries) in [
        ("email,for\na@x.test,ann@own.test", "\"for\"", "recipient=for", &owned[..]),
        ("sender,email\na@x.test,ann@own.test", "\"email\"", "recipient=email", &owned),
        (
            "email,for\na@x.test,ann@own.test\nb@x.test,",
            "\"for\"",
            "sender=email",
            &["a@x.test", "b@x.test"],
        ),
        ("user,sender\nann,a@x.test", "\"user\"", "sender=sender", &["a@x.test"]),
        ("email,type\na@x.test,2", "\"2\"", "sender=email", &["a@x.test"]),
        ("ip,domain\n192.0.2.7,isp.test", "\"ip\"", "sender=ip", &["192.0.2.7"]),
    ] {
        for (name, text) in printed(table) {
            assert_refused(name, &text, cause);
            assert_refused(name, &text, "columns");
        }
        assert_reads(table, &columns(explanation), entries, &[]);
    }
    for (name, text) in printed("email,for\na@x.test,ann@own.test") {
        let error = try_read(name, text, &columns("sender=email,recipient=fro")).unwrap_err();
        assert!(error.contains("no column \"fro\""), "{error}");
    }
    assert!(try_read("dump", "a@x.test\n", &columns("sender=1,recipient=2")).is_err());
    let mixed = "email,list\na@x.test,white\nb@x.test,grey";
    assert_refused("dump.csv", mixed, "\"grey\"");
    assert_reads(mixed, &columns("sender=email"), &["a@x.test OK"], &["type is unknown"]);
    let remarks = "email,note,reported_by,domain\na@x.test,b@x.test,me@own.test,x.test";
    assert_reads(&remarks.replace("email", "sender"), &Default::default(), &["a@x.test"], &[]);
}

#[test]
fn a_dump_without_its_header_is_refused_until_its_columns_are_numbered() {
    for owner in ["ann@own.test", "ann"] {
        for delimiter in ["\t", "|", ","] {
            let dump =
                format!("{owner},blacklist_from,a@x.test\n{owner},whitelist_from,b@x.test\n");
            assert_refused("dump", dump.replace(',', delimiter), "column");
        }
    }
    let options = columns("recipient=1,action=2,sender=3");
    let read = try_read("dump", "ann@own.test\tB\ta@x.test\n", &options).unwrap();
    read.assert_clean(&["a@x.test recipient=ann@own.test BLOCK"]);
}

#[test]
fn cells_hold_entries_of_any_field() {
    let plain = &ReadOptions::default();
    let mixed = "entry,note\n192.0.2.0/24,x\nhelo:mx.test,x\na@x.test,x";
    assert_reads(mixed, plain, &["192.0.2.0/24", "helo:mx.test", "a@x.test"], &[]);
    assert_reads(
        "ip,hits\n192.0.2.7,3\n2001:db8::/32,4",
        plain,
        &["192.0.2.7", "2001:db8::/32"],
        &[],
    );
    assert_reads(
        "url,n\nhttp://x.test/,1\nhttp://y.test/page,2",
        plain,
        &["link:x.test"],
        &["one page"],
    );
    assert_reads("client,action\nmx.test,allow", plain, &["client:mx.test OK"], &[]);
    assert_reads("sender,client\nx.test,192.0.2.7", plain, &["x.test client=192.0.2.7/32"], &[]);
    let both = "email,ip\na@x.test,192.0.2.7";
    assert_reads(both, plain, &["a@x.test"], &[]);
    assert_reads(both, &fields(&[Field::Client]), &["192.0.2.7"], &[]);
    let options = fields(&[Field::Sender, Field::Link]);
    assert_reads("domain,n\nx.test,1\nuser@,2", &options, &["x.test", "link:x.test", "user@"], &[]);
    let subjects = "n,subject\n1,Act now #1";
    assert_reads(subjects, &fields(&[Field::Subject]), &["subject:\"Act now #1\""], &[]);
    assert!(try_read("list.csv", "1,Act now\n2,Win", &fields(&[Field::Subject])).is_err());
    let arrays = r#"{"ips":["192.0.2.7"],"urls":["x.test"],"domains":["y.test"]}"#;
    read("list.json", arrays).assert_clean(&["192.0.2.7", "link:x.test", "y.test"]);
}

#[test]
fn a_drop_list_loads_with_its_last_line() {
    let drop = r#"{"cidr":"192.0.2.0/24","sblid":"SBL1","rir":"apnic"}
{"cidr":"2001:db8::/32","sblid":"SBL2","rir":"arin"}
{"type":"metadata","timestamp":1,"records":2,"terms":"https://www.example.org/drop/terms/"}
"#;
    read("drop_v4.json", drop).assert_clean(&["192.0.2.0/24", "2001:db8::/32"]);
}

#[test]
fn columns_are_named_in_the_settings_or_by_a_flag() {
    let folder = Folder::with(&[("t.csv", "who,what\nann@own.test,a@x.test\n,b@x.test\n")]);
    folder
        .write("s.toml", "[[list]]\nsource = 't.csv'\ncolumns = { sender = 2, recipient = 'who' }");
    for setup in ["--config s.toml", "--list t.csv --columns sender=what,recipient=who"] {
        let check =
            |to| folder.run(&format!("check {setup} --recipient {to} a@x.test b@x.test")).out;
        assert_eq!(check("ann@own.test").matches("block\t").count(), 1);
        assert_eq!(check("bo@own.test"), "pass\ta@x.test\npass\tb@x.test\n");
    }
    assert!(folder.run("export t.csv --columns owner=who").err.contains("`recipient`"));
}

#[test]
fn no_customer_gets_the_table_refused() {
    let rows =
        "ann@own.test,blacklist_from,not an address\nNULL,blacklist_from,a@x.test\n".repeat(9);
    let folder = Folder::with(&[("t.csv", &format!("object,option,value\n{rows}"))]);
    let checked = folder.run("check --list t.csv --recipient bo@own.test a@x.test");
    assert_eq!(checked.out, "pass\ta@x.test\n", "{}", checked.err);
}

#[test]
fn indicators_go_by_their_type_even_if_its_title_misleads() {
    let hash = "ab".repeat(32);
    for title in ["Indicator_type", "Indicator"] {
        let table = format!(
            "{title},Data,Note\nDescription,Some report,\nsha256,{hash},\nfilename,a.zip,\n\
             url,http://y.test/a,\ndomain,x[.]test,\n"
        );
        let read = read("iocs.csv", table);
        assert_eq!((read.texts(), &read.problems), (vec!["x.test"], &vec![]), "{title}");
    }
}

#[test]
fn a_remark_is_no_action_and_a_condition_is_no_remark() {
    for table in
        ["a@x.test,ok to remove in May", "a@x.test,info from Ann", "email,note\na@x.test,trusted"]
    {
        read("list.csv", table).assert_clean(&["a@x.test"]);
    }
    assert_refused("list.csv", "a@x.test,OK\nb@x.test,phishing", "\"OK\"");
    let lines = "a@x.test\tclient=192.0.2.0/24\tALLOW\n";
    read("list.txt", lines).assert_clean(&["a@x.test client=192.0.2.0/24 OK"]);
    assert_refused("list.tsv", lines, "column 2");
}

#[test]
fn what_spreadsheets_and_typists_do_to_a_row_changes_nothing() {
    let table = "id,email,action\n#REF!,a@x.test,Block.\n#2,b@x.test,block\n3,c@x.test,ａｌｌｏｗ";
    read("list.csv", table).assert_clean(&["a@x.test BLOCK", "c@x.test OK"]);
}
