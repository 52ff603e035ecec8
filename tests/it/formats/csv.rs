//! Tables.

use super::{Folder, assert_refused, column, read, try_read};

const BOTH: [&str; 2] = ["a@example.com", "example.org"];

#[test]
fn every_usual_shape_of_table_gives_the_same_entries() {
    let tables = [
        "email,reason\na@example.com,spam\nexample.org,\"one, two\"\n",
        "Id;E-Mail Address;Added by\r\n1;a@example.com;me@own.test\r\n2;example.org;me@own.test\r\n",
        "date\tsender\tnote\n2024-01-02\ta@example.com\tx\n2024-01-03\texample.org\ty",
        "id|domain\n1|a@example.com\n2|example.org\n",
        "sep=;\nBlocked senders\nExported,2024\n\n;;\nnote;email\nx;a@example.com\n;;\ny;example.org\n",
        "Senders,,\nid,email,note\n1,a@example.com,\n2,example.org\n",
        "Jane Doe\ta@example.com\nA shop\texample.org\n",
        "1,a@example.com,spam\n2,example.org,spam\n",
        "wer;warum\na@example.com;Werbung\nexample.org;siehe\n",
        "\"email\",\"note\"\n\"Doe, Jane <a@example.com>\",\"two\nlines, \"\"b@example.com\"\"\"\n\" example.org \",\"\"\n",
        "email,note\na@example.com,x\n# b@example.com,off\nemail,note\nexample.org,5\" nail\n",
        "name,address,email\nA,1 Main St,a@example.com\nB,2 Main St,example.org\n",
    ];
    for table in tables {
        for name in ["export.csv", "list.txt"] {
            let read = read(name, table);
            assert_eq!((read.texts(), &read.problems), (BOTH.into(), &vec![]), "{name}: {table}");
        }
    }
    for table in [
        "a@example.com\nexample.org\n",
        "Email\n\"a@example.com\"\nexample.org",
        "a@example.com,example.org\n",
    ] {
        read("export.csv", table).assert_clean(&BOTH);
    }
    read("export.csv", "email,reason\n").assert_clean(&[]);
    read("export.csv", "x.test REJECT no\na@x.test OK")
        .assert_clean(&["x.test REJECT no", "a@x.test OK"]);
    read("export.csv", "").assert_clean(&[]);
}

#[test]
fn one_long_row_of_addresses_is_a_list() {
    let addresses: Vec<_> = (0..5000).map(|number| format!("user{number}@example.com")).collect();
    for name in ["export.csv", "list.txt"] {
        assert_eq!(read(name, addresses.join(",")).texts(), addresses, "{name}");
    }
}

#[test]
fn columns_give_conditions() {
    let table = "\
helo,Client,sender,recipient,action
,,a@x.test,me@y.test,
,192.0.2.0/24,x.test,,allow
mx.test,,*,,REJECT no thanks
,,'@z.test,y.test,block
,,,me@y.test,
,,*,,
,mx.test,b@x.test,,
,,c@x.test,,maybe
";
    let entries = [
        "a@x.test recipient=me@y.test",
        "x.test client=192.0.2.0/24 OK",
        "* helo=mx.test REJECT no thanks",
        "@z.test recipient=y.test BLOCK",
    ];
    let problems =
        [(6, "cell is empty"), (7, "every sender"), (8, "IP address"), (9, "action is unknown")];
    read("rules.csv", table).assert(&entries, &problems);
}

#[test]
fn rows_that_allow_never_block() {
    for table in [
        "email,type\na@x.test,Whitelist\nb@x.test,Blacklist\n",
        "email,what\na@x.test,allow\nb@x.test,deny\n",
        "a@x.test,OK\nb@x.test,block\n",
    ] {
        read("export.csv", table).assert_clean(&["a@x.test OK", "b@x.test BLOCK"]);
    }
    let bounces = "email,status,code\na@x.test,OK,550\n";
    read("export.csv", bounces).assert_clean(&["a@x.test"]);
}

#[test]
fn an_ambiguous_table_asks_for_the_column() {
    let titled = "email,domain\na@example.com,x.test\nexample.org,y.test\n";
    assert_refused("export.csv", titled, "\"email\", \"domain\"; name one with --column");
    try_read("export.csv", titled, &column("E-Mail")).unwrap().assert_clean(&BOTH);
    let bare = "me@own.test,a@example.com\nme@own.test,example.org\n";
    assert_refused("export.csv", bare, "columns 1, 2");
    try_read("list.txt", bare, &column("2")).unwrap().assert_clean(&BOTH);
    let error = try_read("export.csv", titled, &column("sender")).unwrap_err();
    assert!(error.contains("no column \"sender\"; choose one of \"email\", \"domain\""), "{error}");
}

#[test]
fn a_bad_row_is_reported_with_its_line() {
    let table =
        "email,note\r\n\r\na@example.com,\"x\r\ny\"\r\nb@@example.com,z\r\nexample.org,\r\n";
    let read = read("export.csv", table);
    read.assert(&BOTH, &[(5, "")]);
    assert_eq!((read.entries[0].0, read.entries[1].0), (3, 6));
    super::read("export.csv", "b@@example.com,x\na@example.com,y\nexample.org,z\n")
        .assert(&BOTH, &[(1, "")]);
}

#[test]
fn a_bad_first_row_is_not_taken_for_a_header() {
    read("list", "xyz\treject go away\nx.test\tREJECT\n").assert(&["x.test REJECT"], &[(1, "")]);
    read("export.csv", "x..test,spam\nx.test,spam\n").assert(&["x.test"], &[(1, "")]);
    read("export.csv", "b@@x.test,a\nxyz,b\nx.test,c\n").assert(&["x.test"], &[(1, ""), (2, "")]);
}

#[test]
fn a_flag_that_contradicts_the_list_refuses_the_table() {
    assert_refused("export.csv", "email,whitelisted\na@x.test,0\nb@x.test,1\n", "holds \"1\"");
    assert_refused("a.json", r#"[{"email": "a@x.test", "isBlocked": false}]"#, "holds \"false\"");
    read("export.csv", "email,blocked,allowed\na@x.test,yes,no\n").assert_clean(&["a@x.test"]);
}

#[test]
fn a_stray_quote_swallows_no_rows() {
    assert_refused(
        "export.csv",
        "email,note\na@x.test,\"oops\nb@x.test,fine\n",
        "line 2 opens a quote",
    );
    assert_refused(
        "export.csv",
        "email,note\na@x.test,\"oops\nb@x.test,\"fine\"\n",
        "line 2 opens",
    );
}

#[test]
fn rows_of_several_lines_survive_the_cuts_between_batches() {
    let note = "a \"\"long\"\" note\nb@example.com,x\n".repeat(10);
    let rows: String = (0..8000).map(|number| format!("u{number}@x.test,\"{note}\"\n")).collect();
    let read = read("export.csv", format!("email,note\n{rows}"));
    let expected = (0..8000).map(|number| (2 + number * 21, format!("u{number}@x.test")));
    assert!(read.problems.is_empty() && read.entries.into_iter().eq(expected));
}

#[test]
fn an_access_table_from_a_database_keeps_its_allows() {
    for title in ["access", "policy", "result"] {
        let table = format!("sender,{title}\na@x.test,OK\nb@x.test,REJECT\n");
        read("export.csv", table).assert_clean(&["a@x.test OK", "b@x.test REJECT"]);
    }
    read("export.csv", "email\na@x.test\n\\N\n").assert(&["a@x.test"], &[(3, "")]);
}

#[test]
fn a_column_that_narrows_the_entry_is_not_passed_over() {
    let split = "user,domain\npest,example.com\n";
    assert_refused("export.csv", split, "column \"user\" may say");
    try_read("export.csv", split, &column("domain")).unwrap().assert_clean(&["example.com"]);
    read("export.csv", "from,to\na@x.test,me@y.test\n")
        .assert_clean(&["a@x.test recipient=me@y.test"]);
}

#[test]
fn a_row_that_is_switched_off_is_reported_and_not_applied() {
    for (title, on, off) in [
        ("enabled", "true", "FALSE"),
        ("is_enabled", "1", "0"),
        ("enabled", "1.0", "0.00E+00"),
        ("Enabled", "", "no"),
        ("enable", "t", "f"),
    ] {
        let table =
            format!("email,{title}\na@example.com,{on}\nb@example.com,{off}\nexample.org,{on}");
        read("export.csv", table).assert(&BOTH, &[(3, "marked as disabled")]);
    }
}

#[test]
fn an_export_of_closed_accounts_lists_them_all() {
    for (title, open, closed) in [
        ("status", "active", "Disabled"),
        ("status", "inactive", "deleted"),
        ("state", "trusted", "inactive"),
        ("active", "1", "0"),
        ("disabled", "false", "true"),
        ("deleted", "0", "1"),
    ] {
        let table = format!("email,{title}\na@example.com,{open}\nexample.org,{closed}");
        read("export.csv", table).assert_clean(&BOTH);
    }
}

#[test]
fn switching_off_the_last_row_leaves_an_empty_list() {
    let folder = Folder::with(&[("block.csv", "email,enabled\na@example.com,false\n")]);
    let explained = folder.run("explain --list block.csv a@example.com");
    assert!(
        explained.status == 0 && explained.out.contains("marked as disabled"),
        "{}",
        explained.err
    );
    let linted = folder.run("lint block.csv");
    assert!(linted.status == 0 && linted.out.contains("1 ignored"), "{}", linted.out);
}

#[test]
fn a_row_that_has_expired_is_reported_and_not_applied() {
    for title in ["expires", "Expiration Date", "valid_until", "expires_at"] {
        let table = format!(
            "email,{title}\na@example.com,2999-01-01\nb@example.com,2020-01-01 10:00\nexample.org,"
        );
        read("export.csv", table).assert(&BOTH, &[(3, "has expired")]);
    }
    let objects = r#"{"email": "a@example.com", "expires": "soon"}
        {"email": "b@example.com", "expires": 1600000000}
        {"email": "example.org", "expires": null}"#;
    let read = read("export.jsonl", objects);
    read.assert(&BOTH, &[(2, "has expired")]);
    assert_eq!(read.notices, [(1, super::Concern::UnknownExpiry)]);
}

#[test]
fn an_expiry_may_name_its_month() {
    for date in ["25 Mar 2020", "25-MAR-2020", "\"March 25, 2020\"", "25 Sept. 2020 10:00"] {
        let table = format!("email,expires\na@x.test,{date}\nb@x.test,1 May 2999\n");
        read("export.csv", table).assert(&["b@x.test"], &[(2, "has expired")]);
    }
}

#[test]
fn an_allow_whose_expiry_cannot_be_read_is_left_out_and_a_block_stays() {
    let table = "email,action,expires\na@x.test,allow,43915\nb@x.test,block,43915\n";
    read("export.csv", table).assert(&["b@x.test BLOCK"], &[(2, "expiry cannot be read")]);
    let objects = r#"{"allow": [{"email": "a@x.test", "expires": {"$date": 1600000000}}]}"#;
    read("export.json", objects).assert(&[], &[(1, "expiry cannot be read")]);
}

#[test]
fn an_owner_with_subdomains_is_pointed_out() {
    let read = read("wblist.csv", "recipient,sender,wb\n@.own.test,a@x.test,B\n@.,b@x.test,B\n");
    read.assert_clean(&["a@x.test recipient=own.test BLOCK", "b@x.test BLOCK"]);
    assert_eq!(read.notices, [(2, super::Concern::OwnerSubdomains)]);
}

#[test]
fn a_mastodon_row_with_the_severity_noop_blocks_nothing() {
    let rows = "a.example,suspend,false,false,,false\nb.example,noop,true,false,,false\n\
        c.example,silence,false,false,spam,false\n";
    let header = "#domain,#severity,#reject_media,#reject_reports,#public_comment,#obfuscate\n";
    let json = r#"[
        {"domain": "a.example", "severity": "suspend"},
        {"domain": "b.example", "severity": "noop"},
        {"domain": "c.example", "severity": "silence"}]"#;
    for (name, list) in [
        ("domain_blocks.csv", [header, rows].concat()),
        ("domain_blocks.csv", header.replace('#', "") + rows),
        ("domain_blocks", json.into()),
    ] {
        read(name, list).assert(&["a.example", "c.example"], &[(3, "noop")]);
    }
}
