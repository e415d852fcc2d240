//! Tests the limits on checks and previews, and the share of them that each user gets.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

use super::{begin_post, open_files, status};
use crate::support::*;

const JOBS: &str = "/api/v1/jobs";
const CHECK: &str = "/api/v1/jobs/check";
const PREVIEW: &str = "/api/v1/datasets/preview";
const MEMORY_LIMIT: &str = "--max-check-memory=64MiB";
const DOUBLED_TEXT: &str = "{% set n = namespace(text='x') %}\
    {% for _ in range(40) %}{% set n.text = n.text ~ n.text %}{% endfor %}{{ n.text }}";
const NESTED_LIST: &str = "{% set n = namespace(list=[]) %}\
    {% for _ in range(100000) %}{% set n.list = [n.list] %}{% endfor %}";

/// A file may expand to a thousand times its size. This much padding puts that limit beyond what
/// the files below decode to, so that only the limit on memory can refuse them.
const PADDING_BYTES: usize = 3 << 20;

fn long_sum() -> String {
    format!("{{{{ 1{} }}}}", "+1".repeat(8000))
}

/// Returns a padded Parquet file with one column, which `fill` writes.
fn parquet(field: &str, fill: impl FnOnce(&mut SerializedColumnWriter)) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message table {{ {field} }}")).unwrap());
    let padding = KeyValue::new("padding".into(), " ".repeat(PADDING_BYTES));
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![padding]))
        .build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    fill(&mut column);
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// Returns a Parquet file of one row, which holds a list of `count` equal values.
fn parquet_list<T: parquet::data_type::DataType>(
    element: &str,
    value: T::T,
    count: usize,
) -> Vec<u8> {
    let field = format!("required group text (LIST) {{ repeated group list {{ {element}; }} }}");
    let mut repetitions = vec![1; count];
    repetitions[0] = 0;
    parquet(&field, |column| {
        let (values, definitions) = (vec![value; count], vec![1; count]);
        column.typed::<T>().write_batch(&values, Some(&definitions), Some(&repetitions)).unwrap();
    })
}

/// Returns a padded workbook with a row of 2,000 cells that point at one shared string of 1 MiB.
fn repeating_workbook() -> Vec<u8> {
    let row = |text: &str| vec![text.to_owned(); 2000];
    let book = tables::xlsx(&[row("text"), row("MARK")]);
    let mut book = zip::ZipArchive::new(io::Cursor::new(book)).unwrap();
    let book = zip_of((0..book.len()).map(|index| {
        let part = book.by_index(index).unwrap();
        let name = part.enclosed_name().unwrap().display().to_string();
        (name, io::read_to_string(part).unwrap().replace("MARK", &"x".repeat(1 << 20)).into())
    }));
    let mut book = zip::ZipWriter::new_append(io::Cursor::new(book)).unwrap();
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    book.start_file("padding.bin", stored).unwrap();
    book.write_all(&vec![0; PADDING_BYTES]).unwrap();
    book.finish().unwrap().into_inner()
}

/// Returns small files that take far more than `MEMORY_LIMIT` once they are decoded.
fn expanding_files() -> [(&'static str, Vec<u8>); 3] {
    let text = ByteArray::from(&*"x".repeat(100_000));
    [
        ("cells.xlsx", repeating_workbook()),
        ("flags.parquet", parquet_list::<BoolType>("required boolean element", true, 3_000_000)),
        (
            "texts.parquet",
            parquet_list::<ByteArrayType>("required binary element (UTF8)", text, 2000),
        ),
    ]
}

/// Asserts that a reply is a 422 with one error, at `field`, and returns its message.
#[track_caller]
fn refusal_at(field: &str, reply: Reply) -> String {
    let errors = reply.json()["errors"].take();
    assert_eq!((reply.status, &errors[0]["field"]), (422, &json!(field)), "{}", reply.text());
    errors[0]["message"].as_str().unwrap().to_owned()
}

fn idle_sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.use_idle_trainer(0);
    sandbox
}

#[test]
fn a_template_that_exhausts_the_stack_or_the_memory_is_refused_at_its_field() {
    let sandbox = idle_sandbox();
    let server = Server::with_arguments(&sandbox, &[MEMORY_LIMIT]);
    let templates = [
        (long_sum(), "overflowed the stack"),
        (NESTED_LIST.to_owned(), "overflowed the stack"),
        (DOUBLED_TEXT.to_owned(), "64 MiB of memory"),
    ];
    for (template, cause) in templates {
        let job = sandbox.job(json!({"chat_template": template}));
        for route in [JOBS, CHECK, PREVIEW] {
            let message = refusal_at("chat_template", server.post(route, &job));
            assert_mentions(&message, &["chat template", cause, "simpler"]);
        }
        assert_mentions(&sandbox.refusal_with(&job, MEMORY_LIMIT), &["[chat_template]", cause]);
    }

    let job = sandbox.job(json!({"chat_template": NESTED_LIST}));
    let in_chinese = server.post(&format!("{CHECK}?lang=zh"), &job);
    assert_mentions(&refusal_at("chat_template", in_chinese), &["对话模板", "栈溢出"]);
    for (route, status) in [("/jobs", 422), ("/jobs/estimate", 200), ("/datasets/preview", 422)] {
        let page = server.submit_form(route, &merged(job.clone(), &json!({"task": "llm-sft"})));
        assert_eq!(page.status, status, "{route}");
        assert_mentions(&page.text(), &["overflowed the stack"]);
    }
    let sweep = json!({"params": job, "grid": {"lora_rank": [2, 4]}});
    refusal_at("chat_template", server.post("/api/v1/sweeps", &sweep));

    let model = sandbox.copied_model("model", "llama");
    sandbox.write("model/chat_template.jinja", long_sum());
    refusal_at("model", server.post(CHECK, &sandbox.job(json!({"model": model}))));
    server.submit(&sandbox.job(json!({})));
}

impl Sandbox {
    /// Returns the error that `nibble train` gives for a job, with one further flag.
    fn refusal_with(&self, job: &Value, flag: &str) -> String {
        refused(self.train_command("run", job.clone()).arg(flag).output().unwrap())
    }
}

#[test]
fn a_small_file_that_decodes_to_gigabytes_is_refused_at_its_field() {
    let sandbox = idle_sandbox();
    // By default, the limit on a row's size would refuse these files before they are decoded.
    let flags = [MEMORY_LIMIT, "--max-row-size=8GiB"];
    let server = Server::with_arguments(&sandbox, &flags);
    for (name, content) in expanding_files() {
        let job = sandbox.job(json!({"data_path": sandbox.write(name, content)}));
        let message = refusal_at("data_path", server.post(JOBS, &job));
        assert_mentions(&message, &["Reading the data", "--max-check-memory"]);
        let inspected = refused(sandbox.inspect(name, "llm-sft", &flags));
        assert_mentions(&inspected, &["[data_path]", &message]);
    }
    let path = sandbox.path("texts.parquet");
    refusal_at("valid_path", server.post(CHECK, &sandbox.job(json!({"valid_path": path}))));
    // With no task, the page reads the file to guess one.
    let page = server.get(&format!("/datasets/preview?{}", encoded(&json!({"data_path": path}))));
    assert_eq!(page.status, 422);
    assert_mentions(&page.text(), &["--max-check-memory", "name=\"data_path\""]);
    server.submit(&sandbox.job(json!({})));
}

#[test]
fn the_time_limit_counts_computing_and_not_waiting_for_the_hub() {
    let hub = hub::start();
    let address = hub.url.trim_start_matches("http://").to_owned();
    let mut delay = Duration::from_secs(2);
    let slow_hub = StandIn::start(move |mut stream, request, _| {
        std::thread::sleep(std::mem::take(&mut delay));
        let mut onward = TcpStream::connect(&address)?;
        onward.write_all(request.replace('\n', "\r\n").as_bytes())?;
        io::copy(&mut onward, &mut stream).map(drop)
    });
    let mut sandbox = hub::sandbox(&slow_hub);
    sandbox.use_idle_trainer(0);
    let server = Server::with_arguments(&sandbox, &["--max-check-time=1"]);
    let reply = server.post(CHECK, &sandbox.job(json!({"model": "org/tiny"})));
    assert_eq!(reply.status, 200, "{}", reply.text());

    // Each rendering stays within its fuel, and a chunk of rows takes many of them.
    let slow = "{% for _ in range(100000) %}{% endfor %}\
        {% for message in messages %}{{ message.content + eos_token }}{% endfor %}";
    sandbox.write_rows("data.jsonl", vec![json!({"prompt": "q", "response": "a"}); 1000]);
    let reply = server.post(CHECK, &sandbox.job(json!({"chat_template": slow})));
    assert_mentions(&refusal_at("chat_template", reply), &["more than 1 s", "--max-check-time"]);
}

#[test]
fn a_check_that_is_blocked_ends_with_a_503() {
    let silent_hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sandbox = Sandbox::new();
    sandbox.variables =
        vec![("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()))];
    sandbox.use_idle_trainer(0);
    let server = Server::with_arguments(&sandbox, &["--max-check-time=1"]);
    let reply = server.post(CHECK, &sandbox.job(json!({"model": "org/tiny"})));
    assert_eq!((reply.status, &reply.json()["errors"][0]["field"]), (503, &json!("model")));
    assert_mentions(&reply.text(), &["no progress for 5 s"]);
    assert!(server.children("checker").is_empty());
}

/// Returns a job whose template runs `trap` only on the row after `ordinary_rows` others.
fn job_with_trap(sandbox: &Sandbox, trap: &str, ordinary_rows: usize) -> Value {
    let row = |prompt| json!({"prompt": prompt, "response": "a"});
    // A check also reads the longest of the later rows, so this one is the shortest.
    let rows = [vec![row("qq"); ordinary_rows], vec![row("!")]].concat();
    sandbox.write_rows("data.jsonl", rows);
    let template = format!(
        "{{% for message in messages %}}{{% if message.content == '!' %}}{trap}{{% endif %}}\
        {{{{ message.content + eos_token }}}}{{% endfor %}}"
    );
    sandbox.job(json!({"chat_template": template}))
}

#[test]
fn a_template_that_fails_on_one_row_is_blamed_in_the_check_or_else_fails_only_its_job() {
    const SPINNING: &str = "{% set text = 'x' * 1000000 %}{% for _ in range(100000) %}\
        {% for _ in range(100000) %}{% set count = text.count('xx') %}{% endfor %}{% endfor %}";
    let traps = [
        (DOUBLED_TEXT, "--max-check-memory=64MiB", "MiB of memory for one chat"),
        (SPINNING, "--max-check-time=2", "more than 2 s"),
        (NESTED_LIST, "--max-check-time=60", "nests too deeply"),
    ];
    for (trap, flag, cause) in traps {
        let sandbox = Sandbox::new();
        // A low limit on the whole check's memory would race that on one rendering.
        let for_check = if trap == DOUBLED_TEXT { "--max-check-memory=1GiB" } else { flag };
        let early = sandbox.refusal_with(&job_with_trap(&sandbox, trap, 3), for_check);
        assert_mentions(&early, &["[chat_template]", cause]);

        let server = Server::with_arguments(&sandbox, &[flag]);
        let id = server.submit(&job_with_trap(&sandbox, trap, 1100));
        server.wait_until(id, "failed");
        assert_mentions(&server.job(id)["error"].to_string(), &["chat template", cause]);
        assert_eq!(server.run(id).events("started").len(), 1, "it is not restarted");
    }
}

#[test]
fn a_late_training_row_is_not_blamed_on_the_validation_file() {
    let sandbox = idle_sandbox();
    let server = Server::with_arguments(&sandbox, &[MEMORY_LIMIT, "--max-row-size=8GiB"]);
    let ordinary = "{\"text\": \"a\"}\n".repeat(1100);
    let valid = sandbox.write("valid.jsonl", &ordinary);
    let late = format!("{ordinary}{{\"text\": [{}0]}}\n", "0,".repeat(4_000_000));
    let job = json!({"data_path": sandbox.write("late.jsonl", late), "valid_path": valid});
    refusal_at("data_path", server.post(PREVIEW, &sandbox.job(job)));
}

#[test]
fn jobs_are_checked_and_queued_while_no_trainer_can_start() {
    let mut sandbox = idle_sandbox();
    sandbox.variables.retain(|(name, _)| *name != "PATH");
    let server = Server::start(&sandbox);
    let reply = server.post(CHECK, &sandbox.job(json!({})));
    assert_eq!(reply.status, 200, "{}", reply.text());
    assert_mentions(&reply.json()["warnings"].to_string(), &["Cannot run nibble-trainer", "wait"]);
    let job = sandbox.job(json!({"chat_template": long_sum()}));
    refusal_at("chat_template", server.post(JOBS, &job));
    let on_gpu = server.post(JOBS, &sandbox.job(json!({"device": "cuda"})));
    assert_eq!((on_gpu.status, &on_gpu.json()["code"]), (503, &json!("trainer-cannot-start")));

    let id = server.submit(&sandbox.job(json!({})));
    let says_why =
        || server.get(&format!("/jobs/{id}")).text().contains("Cannot run nibble-trainer");
    wait_for("the reason", || says_why().then_some(()));
    assert_eq!(server.job(id)["status"], "queued");
}

/// Submits a job on an upload, and pauses its checker while that has the upload open. Returns the
/// client's connection, the checker's process id and the upload's URL.
fn paused_submission(sandbox: &Sandbox, server: &Server) -> (TcpStream, u32, String) {
    let rows = format!("prompt,response\n{}", "1+1,2\n".repeat(30_000));
    let upload = server.upload("/api/v1/datasets", "slow.csv", &rows).json();
    let client = begin_post(server, JOBS, &sandbox.job(json!({"data_path": upload["data_path"]})));
    let is_reading = |pid: &u32| open_files(*pid).iter().any(|path| path.ends_with("slow.csv"));
    let pid = wait_for("the check", || server.children("checker").into_iter().find(is_reading));
    signal(pid, Signal::STOP);
    (client, pid, format!("/api/v1/datasets/{}", upload["id"].as_str().unwrap()))
}

#[test]
fn a_delete_waits_for_no_check_and_no_job_is_stored_without_its_data() {
    let sandbox = idle_sandbox();
    let server = Server::start(&sandbox);
    let (client, pid, upload) = paused_submission(&sandbox, &server);
    assert_eq!(server.send("DELETE", &upload, &[], "").status, 204);
    let other = server.submit(&sandbox.job(json!({})));
    signal(pid, Signal::CONT);
    assert_eq!(status(&client), 422);
    assert_mentions(&io::read_to_string(client).unwrap(), &["data_path", "was deleted while"]);
    assert_eq!(server.listed(""), [other]);
}

#[test]
fn a_checker_ends_with_its_client_and_the_systems_own_limits_give_a_422() {
    let sandbox = idle_sandbox();
    let server = Server::start(&sandbox);
    drop(paused_submission(&sandbox, &server));
    wait_for("the checker to end", || server.children("checker").is_empty().then_some(()));

    // The OOM killer chooses the process with the highest score, and sends it this signal.
    let (client, pid, _) = paused_submission(&sandbox, &server);
    assert_eq!(std::fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap(), "1000\n");
    signal(pid, Signal::KILL);
    assert_eq!(status(&client), 422);
    assert_mentions(&io::read_to_string(client).unwrap(), &["than the system could provide"]);

    let job = sandbox.job(json!({}));
    let [first, second] = [(); 2].map(|()| {
        assert_eq!(server.post(CHECK, &job).status, 200);
        server.children("checker")
    });
    assert!(first.len() == 1 && first == second, "a checker is reused: {first:?}, {second:?}");
    let limit = Rlimit { current: Some(400 << 20), maximum: Some(400 << 20) };
    prlimit(Pid::from_raw(first[0] as i32), Resource::As, limit).unwrap();
    let reply = server.post(CHECK, &sandbox.job(json!({"chat_template": DOUBLED_TEXT})));
    assert_mentions(&refusal_at("chat_template", reply), &["than the system could provide"]);

    assert_eq!(server.post(CHECK, &job).status, 200);
    let pid = server.children("checker")[0];
    server.kill();
    wait_for("the checker to follow its server", || peak_memory_mib(pid).is_none().then_some(()));
}

#[test]
fn one_users_stalled_checks_hold_up_no_other_user() {
    let silent_hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sandbox = Sandbox::new();
    sandbox.variables =
        vec![("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()))];
    sandbox.use_idle_trainer(0);
    let server = Server::start(&sandbox);
    let [busy, other] = sandbox.team(&server, ["busy", "other"]);
    let job = sandbox.job(json!({"model": "org/tiny"}));
    let _stalled =
        [[JOBS, CHECK]; 8].map(|routes| routes.map(|route| begin_post(&busy, route, &job)));
    let _asked = [(); 4].map(|()| silent_hub.accept().unwrap());
    other.submit(&sandbox.job(json!({})));
    assert_eq!(other.post(CHECK, &sandbox.job(json!({}))).status, 200);
    assert_eq!(server.children("checker").len(), 5, "two for each purpose, and the other user's");
}
