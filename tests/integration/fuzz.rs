//! Feeds seeded mutations of valid inputs to the parsers that this project wrote, none of which may
//! panic. For a long run:
//!
//! ```sh
//! NIBBLE_FUZZ_SECONDS=600 NIBBLE_FUZZ_SEED=1 scripts/test fuzz -- --nocapture
//! ```

// The server's own reader of job files is compiled in here, which spares a process for each input.
#[path = "../../src/server/job_file.rs"]
mod job_file;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use nibble::params::{Params, Task};
use nibble::plan::preview::{Depth, Previews};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::support::*;

const EVERYDAY_ROUNDS_PER_INPUT: usize = 100;

/// Pieces that mean something to one of the parsers, or that are awkward for any.
const TOKENS: &[&str] = &[
    "\"",
    "\"\"",
    "'",
    ",",
    ";",
    "\t",
    "|",
    "\n",
    "\r",
    "\r\n",
    "\n\n",
    " ",
    "\\",
    "\\u",
    "\\ud83d",
    "\\x",
    "\\U",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    ":",
    ": ",
    "- ",
    "#",
    "# a = b",
    "```",
    "---",
    "*",
    "**",
    "&a ",
    "*a",
    "<<: ",
    "? ",
    "!!",
    "\0",
    "\u{feff}",
    "é",
    "中",
    "😀",
    "１",
    "−",
    "\u{a0}",
    "$",
    "€",
    "%",
    "-",
    ".",
    "0",
    "-1",
    "1e999",
    "4294967296",
    "18446744073709551616",
    "nan",
    "null",
    "None",
    "true",
    "array(",
    "np.",
    "Total",
    "合计",
    "-DOCSTART-",
    "\"data\": [",
    "\"qas\": []",
];

/// A valid input, which is mutated.
struct Input {
    /// The file to write. A `README.md` is read as its folder's card.
    name: &'static str,
    /// The task that reads the file. A job file has none.
    task: Option<Task>,
    /// This start of the file is kept as it is, so that mutations reach the cells' parsers.
    header: &'static str,
    body: &'static str,
}

const fn data(name: &'static str, task: Task, header: &'static str, body: &'static str) -> Input {
    Input { name, task: Some(task), header, body }
}

const fn job(name: &'static str, body: &'static str) -> Input {
    Input { name, task: None, header: "", body }
}

const INPUTS: &[Input] = &[
    data(
        "quotes.csv",
        Task::LlmSft,
        "",
        "A title\r\n\r\nprompt,response\r\n\"a,\"\"b\"\"\",\"第一行\n第二行\"\r\n\"Hi\" she said, c\r\n",
    ),
    data(
        "fenced.tsv",
        Task::Seq2seq,
        "",
        "```tsv\n\tsource\ttarget\n0\ta\t\"b\tc\"\nx\t中\td\n```\n",
    ),
    data(
        "numbers.csv",
        Task::Tabular,
        "id;x;size;price\n",
        "1;1.234,5;49.8 mm;($1,23,456.5)\n2;−7%;５．５mm;US$ 3\n3;1e3;.5 mm;$ -\n合 计:;1;2 mm;$9\n",
    ),
    data("scores.csv", Task::TextRegression, "text;score\n", "a;1 234,5 €\nb;-3 €\nTotal;€1.2M\n"),
    data(
        "messages.tsv",
        Task::LlmSft,
        "id\tmessages\n1\t",
        r#"[{'role': 'user', 'content': u'\x41\u4e2d\ud83d\ude00'} {'role': 'assistant', 'content': "it's", 'weight': np.int64(1)}]"#,
    ),
    data(
        "words.tsv",
        Task::TokenClassification,
        "tokens\ttags\n",
        "['北' '京']\t[np.str_('B-X'), 'I-X']\n('a', 1.5e-3,)\t[array([True], dtype=bool), None]\n",
    ),
    data(
        "answers.tsv",
        Task::ExtractiveQa,
        "context\tquestion\tanswers\n",
        "北京😀\tq\t{'text': ['京'], 'answer_start': [1]}\nab\tq\t[{\"text\": \"b\"}]\n",
    ),
    data(
        "words.conll",
        Task::TokenClassification,
        "",
        "-DOCSTART- -X- O\n\n# id = 1\n北\tNN\tB-X\n京\tNN\tI-X\n\n# O\nb O\n",
    ),
    data(
        "lines.jsonl",
        Task::LlmSft,
        "",
        "{\"prompt\": \"a\\\"\", \"response\": 1.50, \"prompt\": \"b\"}\n{'prompt': 'é', 'response': 'c', 'tools': NaN}\n",
    ),
    data(
        "squad.json",
        Task::ExtractiveQa,
        "",
        r#"{"by": "é", "data": [{"paragraphs": [{"context": "北京", "qas": [{"question": "q", "answers": [{"text": "京", "answer_start": 1}]}, {"question": "r", "is_impossible": true}]}]}], "version": 1}"#,
    ),
    data("text.txt", Task::LlmPretrain, "", "第一行\n\nsecond\r\n"),
    data(
        "README.md",
        Task::LlmSft,
        "",
        "---\nconfigs:\n- config_name: a\n  default: true\n  data_dir: ./\n  data_files:\n  - split: train\n    path: ['**/d*.json[l]']\n- config_name: b\n  data_files: data.jsonl\n---\n",
    ),
    job(
        "job.yaml",
        "task: llm-sft\nmodel: 'a/b'\ndata_path: 数据.csv\nlearning_rate: 2e-4\ntarget_modules: [q, k]\ntraining:\n  epochs: 3\n  warmup_ratio: .10\nquant_bits: 4\n",
    ),
    job(
        "job.json",
        r#"{"format_version": 1, "task": "tabular", "model": "mlp", "data": {"data_path": "a.csv", "target_columns": "a,b"}, "seed": 7, "eval_step": "20"}"#,
    ),
    job(
        "autotrain.yml",
        "task: llm:sft\nbase_model: a/b\nproject_name: p\ndata:\n  path: data/\n  train_split: train\n  column_mapping:\n    text_column: text\nparams:\n  lr: 1e-5\n  peft: true\n  quantization: int4\n  block_size: 1024\n",
    ),
];

fn mutate(bytes: &mut Vec<u8>, stream: &mut ChaCha8Rng) {
    let start = stream.random_range(0..=bytes.len());
    let range = start..stream.random_range(start..=bytes.len().min(start + 12));
    let token = TOKENS.choose(stream).unwrap().as_bytes();
    let (range, replacement) = match stream.random_range(0..12) {
        0 => (start..bytes.len(), Vec::new()),
        1 | 2 => (range, Vec::new()),
        3 => (range.clone(), bytes[range].repeat(*[2, 3, 200].choose(stream).unwrap())),
        4 => (start..start, vec![stream.random()]),
        5 => {
            let other = INPUTS.choose(stream).unwrap().body.as_bytes();
            let from = stream.random_range(0..other.len());
            (range, other[from..stream.random_range(from..=other.len())].to_vec())
        }
        6 | 7 => (range, token.to_vec()),
        _ => (start..start, token.to_vec()),
    };
    bytes.splice(range, replacement);
}

/// Reads a file as the programs do, and returns whether it was accepted.
fn is_accepted(sandbox: &Sandbox, name: &str, task: Option<Task>, content: &[u8]) -> bool {
    let path = sandbox.write(name, content);
    let is_accepted = match task {
        None => job_file::read(&path).is_ok_and(|request| request.resolve().1.errors.is_empty()),
        Some(task) => {
            let mut params = Params::default();
            let source = if name == "README.md" { path.parent().unwrap() } else { &path };
            (params.job.task, params.data.data_path) = (task, source.to_str().unwrap().into());
            Previews::new(&params, Depth::Whole, &|| Ok(())).is_ok()
        }
    };
    std::fs::remove_file(path).unwrap();
    is_accepted
}

#[test]
fn no_mutation_of_a_valid_input_makes_a_parser_panic() {
    let setting =
        |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seed = setting("NIBBLE_FUZZ_SEED").unwrap_or(0);
    let end = setting("NIBBLE_FUZZ_SECONDS").map(|time| Instant::now() + Duration::from_secs(time));
    let sandbox = Sandbox::new();
    for Input { name, task, header, body } in INPUTS {
        let content = format!("{header}{body}");
        assert!(is_accepted(&sandbox, name, *task, content.as_bytes()), "{name} is not valid");
    }

    let (mut round, mut accepted) = (0, 0);
    while round < EVERYDAY_ROUNDS_PER_INPUT * INPUTS.len()
        || end.is_some_and(|end| Instant::now() < end)
    {
        let stream = &mut nibble::util::random::stream(seed, "fuzz", round as u64);
        let Input { name, task, header, body } = INPUTS[round % INPUTS.len()];
        let mut body = Vec::from(body);
        (0..*[1, 1, 2, 3, 8].choose(stream).unwrap()).for_each(|_| mutate(&mut body, stream));
        let content = [header.as_bytes(), &body].concat();
        // Users also give a file to a task that it was not made for.
        let other_task = stream.random_ratio(1, 10).then(|| *Task::ALL.choose(stream).unwrap());
        let task = task.map(|task| other_task.unwrap_or(task));
        let read = AssertUnwindSafe(|| is_accepted(&sandbox, name, task, &content));
        accepted += usize::from(catch_unwind(read).unwrap_or_else(|_| {
            panic!("seed {seed}, round {round}, {name} as {task:?}: {}", content.escape_ascii())
        }));
        round += 1;
    }
    println!("seed {seed}: {round} inputs, of which {accepted} were accepted");
    assert!(
        (round / 5..round * 4 / 5).contains(&accepted),
        "the mutations are too mild or too harsh"
    );
}
