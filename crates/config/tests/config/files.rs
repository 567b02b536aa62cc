//! Files as people save and type them, and the limits on them.

use pillion_config::Severity::{Error, Fatal, Notice, Warning};

use crate::folder::{Folder, assert_reports, memory, redis, routed, subscription};

#[test]
fn every_way_of_saving_a_file_reads_alike() {
    let spec =
        "pubsubname: bus, topic: café, routes: {default: /a}, bulkSubscribe: {enabled: true, maxMessagesCount: 7}";
    let clean = format!("{}---\n{}", redis(&["redisDB, value: 2"]), subscription("s", spec));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 10] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        clean.replace(": 2", ": \"2\"").replace(": 7", ": '7'").replace("true", "\"True\"").into(),
        clean.replace("true", "yes").into(),
        clean.replace("kind", "Kind").replace("pubsubname", "pubsubName").replace("spec", "SPEC").into(),
        format!("%YAML 1.1\n---\n# a comment\n{clean}...\n---\n\n").into(),
        format!("{clean}\t\t").into(),
        clean.replace("\n---\n", "\n--- # next\n").replace('\n', " \n").into(),
    ];
    let expected = Folder::of(&[&clean]).load_clean();
    assert_eq!(expected.subscriptions[0].bulk.unwrap().max_messages, 7);
    for (index, form) in forms.iter().enumerate() {
        let folder = Folder::new();
        folder.write("A.YML", form);
        let resources = folder.load();
        assert_eq!(resources.diagnostics, [], "form {index}");
        assert_eq!((&resources.pubsubs, &resources.subscriptions), (&expected.pubsubs, &expected.subscriptions));
    }
}

#[test]
fn reads_lists_anchors_merges_and_repeated_keys() {
    let list = "
apiVersion: v1
kind: List
items:
- &first
  apiVersion: dapr.io/v1alpha1
  kind: Component
  metadata: {name: a}
  spec: {type: pubsub.redis, type: pubsub.in-memory}
- metadata: {name: b}
  <<: *first
";
    let resources = Folder::of(&[list]).load();
    let loaded: Vec<_> = resources.pubsubs.iter().map(|pubsub| (&*pubsub.name, &*pubsub.type_name)).collect();
    assert_eq!(loaded, [("a", "pubsub.in-memory"), ("b", "pubsub.in-memory")]);
    assert_reports(&resources.diagnostics, &[(Warning, "\"a\": type is repeated"), (Warning, "\"b\": type is")]);
}

#[test]
fn a_broken_document_has_a_place_and_spoils_no_other() {
    let folder = Folder::of(&["a: 1", "b: 1\nc: @hunter2", &memory("bus", &[])]);
    let resources = folder.load();
    assert_eq!(resources.pubsubs.len(), 1);
    assert_reports(&resources.diagnostics, &[(Warning, "not one of Dapr's"), (Error, "all.yaml:4:4")]);
    assert!(!resources.diagnostics[1].to_string().contains('@'));
}

#[test]
fn reports_all_slips_at_once_with_what_was_meant() {
    let resources = Folder::of(&[
        &memory("a", &[]).replace("Component", "Componnet"),
        &memory("b", &[]).replace("v1alpha1", "v1"),
        &memory("c/d", &[]),
        &memory("bus", &[]),
        &routed("s", "t").replace("topic:", "deadLeterTopic: d, topic:"),
        "apiVersion: dapr.io/v1alpha1\nkind: Configuration\nmetadata: {name: tracing}",
    ])
    .load();
    assert_reports(
        &resources.diagnostics,
        &[
            (Error, "did you mean \"Component\"?"),
            (Error, "write `apiVersion: dapr.io/v1alpha1`"),
            (Error, "\"c/d\" cannot be a name"),
            (Warning, "did you mean \"deadLetterTopic\"?"),
            (Notice, "--config"),
        ],
    );
    assert_eq!((resources.pubsubs.len(), resources.subscriptions.len()), (1, 1));
}

#[test]
fn names_what_pasting_or_a_failed_export_leaves() {
    let clean = memory("bus", &[]);
    for (content, severity, cause) in [
        (format!("```yaml\n{clean}```"), Error, "Markdown code fence"),
        (clean.replace("type: ", "type:\u{a0}"), Error, "this line has a no-break space"),
        (clean.replace("  type", "\ttype"), Error, "indented with a tab"),
        (
            "inboundPolicy:\n  timeoutPolicy:\n    responseTimeoutInSeconds:\u{a0}5\n---\n".to_owned() + &clean,
            Error,
            "no-break",
        ),
        (redis(&["redisPassword, secretRef: "]), Warning, "option redisPassword has no value"),
        (" \n".into(), Warning, "this file is empty"),
    ] {
        assert_reports(&Folder::of(&[&content]).load().diagnostics, &[(severity, cause)]);
    }
}

#[test]
fn a_missing_folder_is_fatal() {
    let mut folder = Folder::new();
    folder.sources.resource_paths.push(folder.path("absent"));
    assert_reports(&folder.load().diagnostics, &[(Fatal, "cannot read the resources folder")]);
}

#[test]
fn refuses_files_past_the_limits_or_in_other_encodings() {
    let doubling: String = (1..40).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let deepening: String = (1..99).map(|n| format!("k{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (content, cause) in [
        (vec![b'#'; (4 << 20) + 1], "limit of 4 MiB"),
        ("- ".repeat(100_000).into(), "limit of 64 levels"),
        (format!("k0: &a0 x\n{doubling}").into(), "aliases expand past"),
        (format!("k0: &a0 x\n{deepening}").into(), "limit of 64 levels"),
        ("a: &a [*a]".into(), "its own anchor"),
        (b"name: caf\xe9".into(), "neither UTF-8"),
        (b"a\0:\0 \0b\0".into(), "neither UTF-8"),
    ] {
        let folder = Folder::new();
        folder.write("a.yaml", content);
        assert_reports(&folder.load().diagnostics, &[(Error, cause)]);
    }
}

#[test]
fn no_diagnostic_shows_a_value_or_a_control_character() {
    let block = |value: &str| format!("{}  - name: redisPassword\n    value: {value}\n", redis(&[]));
    for document in [
        redis(&["redisDB, value: hunter2"]),
        redis(&["redisPassword, value: my,hunter2"]),
        redis(&["maxAttempts, value: hunter2"]),
        redis(&["publishingScopes, value: hunter2"]),
        redis(&["\"\\e[2J\", value: hunter2"]),
        block("!hunter2"),
        block("*hunter2"),
        block("&hunter2"),
        block("\"hunter2"),
        block("hunter2: x"),
    ] {
        let resources = Folder::of(&[&document]).load();
        let shown: String = resources.diagnostics.iter().map(|found| found.to_line()).collect();
        assert!(!shown.is_empty() && !shown.contains('\x1b'), "{document}");
        assert!(!format!("{resources:?}").contains("hunter2"), "{shown}");
    }
}

#[test]
fn damaged_files_never_panic() {
    let whole = [redis(&["consumerID, value: '{uuid}é'"]), routed("s", "t"), "a: &x [1, {<<: *x}]\nb: |\n  c".into()];
    let whole: Vec<char> = whole.join("---\n").chars().collect();
    let (folder, mut random, mut refused) = (Folder::new(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..1000 {
        let mut text = whole.clone();
        for _ in 0..4 {
            text[random.usize(..whole.len())] =
                random.choice("\n\r\t -:[]{}&*!|>'\"%#?,\\é".chars().collect::<Vec<_>>()).unwrap();
        }
        folder.write("a.yaml", String::from_iter(text));
        refused += usize::from(folder.load().severity() >= Some(Error));
    }
    assert!(refused > 500);
}
