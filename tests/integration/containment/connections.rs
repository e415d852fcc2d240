//! Tests the limits on connections, requests and downloads, and the turns in the playground.

use std::io::{Cursor, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::{begin, begin_get, begin_post, connect, open_files, status};
use crate::support::*;

/// This is more than the sockets' buffers hold, so a download that is not read stalls.
const LARGE_FILE_BYTES: usize = 24 << 20;

fn stalled_upload(client: &Client) -> TcpStream {
    let rest = "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 9000\r\n\r\n\
        --b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.csv\"\r\n\r\nprompt,";
    begin(client, "POST /api/v1/datasets", rest)
}

fn uploads_on_disk(sandbox: &Sandbox) -> usize {
    std::fs::read_dir(sandbox.path("server/datasets")).into_iter().flatten().count()
}

#[test]
fn stalled_clients_leave_file_descriptors_for_other_users_and_their_jobs() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let plain = sandbox.nibble(&SERVE);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 256 && exec \"$@\"", "sh"]).arg(plain.get_program()).args(SERVE);
    limited.current_dir(sandbox.path("")).envs(sandbox.variables.iter().cloned());
    let server = Server::of(&sandbox, &mut limited);
    let [busy, other] = sandbox.team(&server, ["busy", "other"]);

    // With 256 descriptors, a user may have 24 requests open, of which 12 may be transfers.
    let _uploads = [(); 12].map(|()| stalled_upload(&busy));
    wait_for("the uploads", || (uploads_on_disk(&sandbox) == 12).then_some(()));
    for _ in 0..150 {
        assert_eq!(status(&stalled_upload(&busy)), 429);
    }
    let id = busy.submit(&sandbox.job(json!({})));
    let mut streams = Vec::new();
    wait_for("twelve streams", || {
        let stream = begin_get(&busy, &format!("/api/v1/jobs/{id}/events"));
        streams.extend((status(&stream) == 200).then_some(stream));
        (streams.len() == 12).then_some(())
    });
    let refusal = busy.get("/api/v1/jobs");
    assert_eq!((refusal.status, &refusal.json()["code"]), (429, &json!("limit-requests")));

    let _idle = Vec::from_iter((0..230).map(|_| connect(&server)));
    assert_eq!(other.upload("/api/v1/datasets", "b.csv", "prompt,response\nq,a\n").status, 201);
    let own = other.submit(&sandbox.job(json!({"device": "cpu"})));
    drop(streams);
    wait_for("the streams to close", || (busy.act(id, "stop").status == 200).then_some(()));
    other.wait_until(own, "running");
    assert_eq!(uploads_on_disk(&sandbox), 13, "only idle connections make room");
}

#[test]
fn transfers_beyond_those_that_run_at_once_wait_their_turn() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let stalled = [(); 32].map(|()| stalled_upload(&server));
    wait_for("the uploads", || (uploads_on_disk(&sandbox) == 32).then_some(()));
    let rest = "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n";
    let waiting = [(); 8].map(|()| begin(&server, "POST /api/v1/datasets/preview", rest));
    assert_eq!(server.get("/api/v1/jobs").status, 200);
    drop(stalled);
    assert_eq!(waiting.each_ref().map(status), [422; 8], "each is read, and names no data");
}

/// Trains a job, adds a large file to its model, and returns the job's id and that file's content.
fn large_result(sandbox: &Sandbox, client: &Client) -> (u64, Vec<u8>) {
    let id = client.submit(&sandbox.job(json!({})));
    client.wait_until(id, "succeeded");
    let pattern = Vec::from_iter(0..=250_u8);
    let content = pattern.repeat(LARGE_FILE_BYTES / pattern.len());
    sandbox.write(&format!("server/runs/{id}/model/large/weights.bin"), &content);
    (id, content)
}

#[test]
fn a_client_that_stalls_is_disconnected_and_one_that_waits_for_events_is_not() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--client-timeout", "2"]);
    let (id, _) = large_result(&sandbox, &server);
    let long = server.submit(&sandbox.job(json!({"epochs": 100_000})));
    server.run(long).wait_for_step(1);
    let waiting = server.submit(&sandbox.job(json!({})));
    let events = begin_get(&server, &format!("/api/v1/jobs/{waiting}/events"));
    assert_eq!(status(&events), 200);

    let download = begin_get(&server, &format!("/api/v1/jobs/{id}/model.zip"));
    assert_eq!(status(&download), 200);
    let (mut silent, upload) = (connect(&server), stalled_upload(&server));
    let mut trickling = begin(&server, "GET /jobs", "X-Slow: ");
    wait_for("the slow head to be cut off", || trickling.write_all(b"x").err());
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert_eq!((status(&upload), uploads_on_disk(&sandbox)), (408, 0));
    wait_for("the download to be cut off", || {
        open_files(server.pid()).iter().all(|path| !path.ends_with("weights.bin")).then_some(())
    });

    server.act(waiting, "stop");
    assert_mentions(&std::io::read_to_string(events).unwrap(), &["event: end"]);
}

#[test]
fn a_slow_but_steady_download_is_not_disconnected() {
    let sandbox = Sandbox::new();
    let server = Server::with_arguments(&sandbox, &["--client-timeout", "3"]);
    let (id, _) = large_result(&sandbox, &server);
    let mut download = begin_get(&server, &format!("/api/v1/jobs/{id}/model.zip"));
    assert_eq!(status(&download), 200);
    // This takes twice the timeout, and never drains a third of the server's buffer within one.
    for _ in 0..60 {
        download.read_exact(&mut [0; 20 << 10]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let rest = std::io::copy(&mut download, &mut std::io::sink()).unwrap();
    assert!(rest as usize + 60 * (20 << 10) > LARGE_FILE_BYTES, "{rest}");
}

#[test]
fn a_zip_takes_no_disk_space_and_outlives_the_deletion_of_its_folder() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let (id, content) = large_result(&sandbox, &server);
    let adapter = server.run(id).adapter_bytes();
    let url = format!("/api/v1/jobs/{id}/model.zip");
    let mut download = begin_get(&server, &url);
    assert_eq!(status(&download), 200);
    let runs = sandbox.path("server/runs").canonicalize().unwrap();
    let held =
        Vec::from_iter(open_files(server.pid()).into_iter().filter(|path| path.starts_with(&runs)));
    assert!(!held.is_empty() && held.iter().all(|path| path.exists()), "{held:?}");

    std::fs::rename(runs.join(format!("{id}/model")), runs.join(format!("{id}/moved"))).unwrap();
    assert_eq!(server.get(&url).status, 404);
    assert_eq!(server.send("DELETE", &format!("/api/v1/jobs/{id}"), &[], "").status, 204);
    let mut bytes = Vec::new();
    download.read_to_end(&mut bytes).unwrap();

    // Reading an entry to its end verifies its checksum.
    let mut by_index = zip::ZipArchive::new(Cursor::new(&bytes)).unwrap();
    for (name, expected) in [("large/weights.bin", content), ("adapter_model.safetensors", adapter)]
    {
        let mut found = Vec::new();
        by_index
            .by_name(&format!("nibble-job-{id}/{name}"))
            .unwrap()
            .read_to_end(&mut found)
            .unwrap();
        assert!(found == expected, "{name}");
    }
    let (mut in_order, mut entries) = (&bytes[..], 0);
    while zip::read::read_zipfile_from_stream(&mut in_order).unwrap().is_some() {
        entries += 1;
    }
    assert_eq!(entries, by_index.len(), "each entry states its size before its content");
}

#[test]
fn a_file_that_is_removed_as_it_is_asked_for_gives_404() {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let id = server.submit(&sandbox.job(json!({})));
    let file = sandbox.write(&format!("server/runs/{id}/exports/a.md"), "text");
    let url = format!("/api/v1/jobs/{id}/files/exports/a.md");
    let statuses = std::thread::scope(|scope| {
        let downloads = scope.spawn(|| Vec::from_iter((0..60).map(|_| server.get(&url).status)));
        while !downloads.is_finished() {
            std::fs::rename(&file, sandbox.path("away")).unwrap();
            std::fs::rename(sandbox.path("away"), &file).unwrap();
        }
        downloads.join().unwrap()
    });
    assert!(statuses.iter().all(|status| [200, 404].contains(status)), "{statuses:?}");
}

#[test]
fn one_users_questions_leave_room_for_anothers() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [busy, other] = sandbox.team(&server, ["busy", "other"]);
    let id = busy.submit(&sandbox.job(json!({})));
    busy.wait_until(id, "succeeded");
    let question = json!({"text": "1+1?", "max_tokens": 2});
    assert_eq!(busy.post(&format!("/api/v1/jobs/{id}/predict"), &question).status, 200);
    let model = server.children("query")[0];
    signal(model, Signal::STOP);

    // The head of a response comes once the model has been given its question.
    let ask = |client| begin_post(client, &format!("/jobs/{id}/ask"), &question);
    let admitted = [(); 3].map(|()| ask(&busy));
    assert_eq!(admitted.each_ref().map(status), [200; 3]);
    let waiting = [(); 5].map(|()| ask(&busy));
    assert_eq!(busy.job(id)["id"], id);
    let late = ask(&other);
    assert_eq!(status(&late), 200);
    signal(model, Signal::CONT);
    for stream in admitted.into_iter().chain(waiting).chain([late]) {
        assert_mentions(&std::io::read_to_string(stream).unwrap(), &["\"result\""]);
    }
}
