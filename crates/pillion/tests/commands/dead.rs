//! `pillion dead`.

use std::future::pending;

use pillion_testkit::conformance::{Member, QUIET};

use super::*;

#[tokio::test]
async fn dead_list_shows_why_and_what_with_no_control_character_and_takes_nothing() {
    let hostile = "\x1b[2J\u{9b}\u{202e}\r\nforged";
    let big = Message::new(r#"{"specversion": "1.0", "data": {"n": 18446744073709551616}}"#);
    let messages = [event(hostile), big, Message::new(&b"\xff\x00"[..])];
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
        park(&*opened, &group("worker", "jobs"), &messages, &format!("HTTP 500: {hostile}")).await;

        let text =
            folder.run("dead list").await.exits(0).says("3 dead letters of").says("failed after 3 attempts, parked");
        let json = folder.run("dead list --json").await.exits(0).says(r#"{"n": 18446744073709551616}"#);
        for out in [&text.out, &json.out] {
            assert!(!out.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']) && !out.contains("\nforged"), "{out}");
        }
        let letters = &json.json()["letters"];
        assert_eq!((&letters[0]["data"], &letters[2]["dataBase64"]), (&json!(hostile), &json!("/wA=")));
        assert_eq!(letters[0]["response"], format!("HTTP 500: {hostile}"));

        let first = folder.json("dead list --limit 2").await;
        assert_eq!((first["letters"].as_array().unwrap().len(), &first["more"]), (2, &json!(true)));
        assert_eq!(folder.json("dead list --limit 3").await["more"], false);
    }
}

#[tokio::test]
async fn a_replay_reaches_only_the_subscription_that_failed() {
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker, audit", "")]);
        folder.run("provision").await.exits(0);
        let [worker, audit] = ["worker", "audit"].map(|app| group(app, "jobs"));
        let mut messages: Vec<_> = (0..150).map(event).collect();
        messages[0].metadata.insert("tenant".into(), "a".into());
        park(&*opened, &worker, &messages, "").await;
        park(&*opened, &audit, &messages[..1], "").await;

        folder.run("dead replay --all --app-id worker").await.exits(0).says("Replayed 150 of 150 dead letters");
        assert_eq!(held(&*opened, &worker, Queue::Live).await, messages);
        assert_eq!(held(&*opened, &worker, Queue::Dead).await, []);
        assert_eq!(held(&*opened, &audit, Queue::Live).await, []);
        assert_eq!(held(&*opened, &audit, Queue::Dead).await.len(), 1);
        assert_eq!(folder.json("dead replay --all --app-id worker").await["replayed"], 0);
    }
}

#[tokio::test]
async fn a_shared_dead_letter_topic_keeps_what_is_not_the_subscriptions() {
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB)]);
        let flags = "--app-id worker --topic jobs --dead-letter-topic dead";
        folder.run(&format!("provision {flags}")).await.exits(0);
        let [jobs, dead, others] = [group("worker", "jobs"), group("worker", "dead"), group("worker", "other")];
        let mut foreign: Vec<_> = (0..100).map(|job| letter(&others, &event(job), "")).collect();
        foreign.extend([letter(&group("audit", "jobs"), &event("audit's"), ""), event("a daprd's")]);
        let own = ["first", "last"].map(event);
        let [first, last] = own.each_ref().map(|message| letter(&jobs, message, ""));
        let all: Vec<_> = [&first].into_iter().chain(&foreign).chain([&last]).collect();
        assert!(opened.publish_all("dead", &all, pending()).await.iter().all(Result::is_ok));

        folder.run("dead list --app-id worker --topic jobs").await.exits(0).says("add --dead-letter-topic");
        folder.run(&format!("dead list {flags}")).await.exits(0).says("2 dead letters of").says("also holds 102");
        let report = folder.json(&format!("dead replay --all {flags}")).await;
        assert_eq!(["found", "replayed", "others"].map(|key| &report[key]), [2, 2, 102].map(Value::from).each_ref());
        assert_eq!(held(&*opened, &jobs, Queue::Live).await, own);
        let kept = held(&*opened, &dead, Queue::Live).await;
        assert!(kept.len() == foreign.len() && foreign.iter().all(|letter| kept.contains(letter)));
    }
}

#[tokio::test]
async fn an_interrupted_replay_loses_nothing() {
    const LETTERS: usize = 2000;
    for (broker, opened) in durable_brokers().await {
        let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
        let jobs = group("worker", "jobs");
        park(&*opened, &jobs, &Vec::from_iter((0..LETTERS).map(event)), "").await;
        let waiting = async || opened.backlog(&jobs, Queue::Live).await.unwrap().waiting as usize;

        // A letter that is in another's hands keeps each of these replays from ending by itself.
        let (holder, never) = (opened.consume(&jobs, Queue::Dead).await.unwrap(), CancellationToken::new());
        let loans = [holder.fetch(Credit::of(1), &never).await.unwrap()[0].loan];
        for signal in [Signal::INT, Signal::KILL] {
            let before = waiting().await;
            let replay = Process::spawn("replay", &mut folder.command("dead replay --all --resources-path res"));
            eventually("the replay to begin", async || {
                holder.renew(&loans).await.unwrap();
                waiting().await > before || before == LETTERS - 1
            })
            .await;
            replay.signal(signal);
            assert!(!replay.exited().await.success());
            if signal == Signal::INT {
                assert!(replay.log().contains("nothing is lost: it was interrupted"), "{}", replay.log());
                assert_eq!(waiting().await + held(&*opened, &jobs, Queue::Dead).await.len(), LETTERS);
            }
        }
        holder.hand_back(&loans).await.unwrap();

        folder.run("dead replay --all").await.exits(0);
        let live = held(&*opened, &jobs, Queue::Live).await;
        assert_eq!(live.iter().map(|message| &message.body).collect::<BTreeSet<_>>().len(), LETTERS);
        assert!(live.len() <= LETTERS + 64, "more than one batch was repeated");
        assert_eq!(held(&*opened, &jobs, Queue::Dead).await, []);
    }
}

#[tokio::test]
async fn a_letter_that_dies_later_does_not_stand_in_for_one_that_is_held() {
    let broker = TestBroker::sqlite();
    let (opened, jobs) = (broker.open(&pillion_sqlite::DESCRIPTOR), group("worker", "jobs"));
    let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
    park(&*opened, &jobs, &[event(1), event(2)], "").await;
    let holder = Member::join(&*opened, &jobs, Queue::Dead).await;
    let loans = [holder.take(1).await[0].loan];
    let purge = Process::spawn("purge", &mut folder.command("dead purge --all --yes --resources-path res"));
    eventually("the purge to begin", async || held(&*opened, &jobs, Queue::Dead).await.len() == 1).await;
    park(&*opened, &jobs, &[event(3)], "").await;
    tokio::time::sleep(QUIET).await;
    holder.hand_back(&loans).await.unwrap();
    assert!(purge.exited().await.success());
    assert_eq!(data(&folder.json("dead list").await["letters"]), [3]);
}

#[tokio::test]
async fn nothing_is_purged_while_an_error_may_hide_the_subscription_that_is_meant() {
    let broker = TestBroker::sqlite();
    let folder = Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
    park(&*broker.open(&pillion_sqlite::DESCRIPTOR), &group("worker", "jobs"), &[event(1)], "").await;
    folder.write("res/other.yaml", "kind: [");
    folder.run("dead purge --all --yes").await.exits(1).says("add --topic");
    folder.run("dead purge --all --yes --topic jobs").await.exits(0).says("Purged 1 of 1");
}

#[tokio::test]
async fn letters_are_picked_by_id_or_by_filter_and_the_rest_stay_as_they_were() {
    for (test_broker, broker) in durable_brokers().await {
        let (folder, worker) = (
            Folder::of(&[&test_broker.component(PUBSUB), &subscription("jobs", "worker", "")]),
            group("worker", "jobs"),
        );
        park(&*broker, &worker, &(0..200).map(event).collect::<Vec<_>>(), "HTTP 500").await;
        park(&*broker, &worker, &[event(200), event(201), event(202)], "HTTP 503:\nover\u{1b}[2Jloaded").await;
        let before = folder.json("dead list").await["letters"].take();
        let id = |index: usize| before[index]["id"].as_str().unwrap();

        folder.run(&format!("dead show {}", id(202))).await.exits(0).says("HTTP 503:\n           over\\u{1b}[2Jloaded");
        assert_eq!(folder.json(&format!("dead show {}", id(7))).await, before[7]);
        folder.run(&format!("dead replay {} f00", id(7))).await.exits(1).says("no dead letter has the id \"f00\"");
        assert_eq!(folder.json(&format!("dead replay {} {}", id(199), id(7))).await["replayed"], 2);
        assert_eq!(data(&folder.json("dead list --contains 503: --since 1h").await["letters"]), [200, 201, 202]);
        assert_eq!(folder.json("dead replay --before 1h").await["found"], 0);
        assert_eq!(folder.json("dead replay --reason expired").await["found"], 0);
        assert_eq!(folder.json("dead replay --reason failed --contains 503:").await["replayed"], 3);
        assert_eq!(data(&folder.json("peek").await["messages"]), [7, 199, 200, 201, 202]);

        let mut rest = before.as_array().unwrap()[..199].to_vec();
        rest.remove(7);
        assert_eq!(folder.json("dead list").await["letters"], json!(rest));
    }
}

#[tokio::test]
async fn a_purge_asks_first() {
    let [(test_broker, broker), _] = durable_brokers().await;
    let (folder, worker) =
        (Folder::of(&[&test_broker.component(PUBSUB), &subscription("jobs", "worker", "")]), group("worker", "jobs"));
    park(&*broker, &worker, &[event(1), event(2)], "HTTP 500").await;
    let on_a_terminal = async |answer: &str| {
        let typing = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        folder.write("answer", answer);
        let mut command = tokio::process::Command::new("python3");
        command
            .args(["-c", typing, PILLION, "dead", "purge", "--all", "--resources-path", "res"])
            .current_dir(folder.0.path());
        let output = command.stdin(fs::File::open(folder.0.path().join("answer")).unwrap()).output().await.unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("Delete 2 dead letters"), "{output:?}");
        output.status.success()
    };
    folder.fed("dead purge --all --resources-path res", b"y\n").await.exits(1).says("--yes deletes 2 dead letters");
    assert!(!on_a_terminal("\n").await);
    assert_eq!(held(&*broker, &worker, Queue::Dead).await.len(), 2);
    assert!(on_a_terminal("y\n").await);
    assert_eq!(
        (held(&*broker, &worker, Queue::Dead).await, held(&*broker, &worker, Queue::Live).await),
        (vec![], vec![])
    );
}
