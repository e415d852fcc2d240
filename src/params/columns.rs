//! The one table of what each task reads, and of the column names that it is found under.

use serde_json::{Value, json};

use crate::params::Task::{self, *};
use crate::params::Trainer;
use Kind::*;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Class,
    Number,
    Words,
    Tags,
    /// A text, or a list of messages.
    Turns,
    Answers,
    Image,
    Objects,
    /// Several columns of a table.
    Targets,
}

/// One column that a task reads.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The parameter that names the column.
    pub param: &'static str,
    /// Its name in an example.
    pub key: &'static str,
    pub kind: Kind,
    pub is_optional: bool,
    /// Likeliest first, with spaces between.
    names: &'static str,
}

pub struct Layout {
    pub tasks: &'static [Task],
    pub trainer: Option<Trainer>,
    pub slots: &'static [Slot],
}

const fn slot(param: &'static str, key: &'static str, kind: Kind, names: &'static str) -> Slot {
    Slot { param, key, kind, is_optional: false, names }
}

const fn optional(slot: Slot) -> Slot {
    Slot { is_optional: true, ..slot }
}

const fn layout(tasks: &'static [Task], slots: &'static [Slot]) -> Layout {
    Layout { tasks, trainer: None, slots }
}

const fn pairs(trainer: Trainer, slots: &'static [Slot]) -> Layout {
    Layout { tasks: &[SentenceEmbedding], trainer: Some(trainer), slots }
}

pub const CHATS: &str = "messages conversations conversation chat";
pub const PROMPTS: &str = "instruction prompt question query user input 指令 问题 输入";
pub const REPLIES: &str = "output response answer completion reply assistant 输出 回答 答案";
pub const DOCUMENTS: &str = "text content 文本";
const TEXTS: &str = "text sentence review content comment tweet message document 文本 句子 评论 内容";
const LABELS: &str = "label labels target category class sentiment intent topic gold_label 标签 类别 分类";
const SCORES: &str = "target score rating similarity label value y 分数 评分 得分";
const TARGETS: &str = "target label class y outcome income quality species survived price median_house_value 标签 目标";

const IMAGE: Slot = slot("image_column", "image", Image, "file_name image img filename image_path file path 图片");
const LABEL: Slot = slot("target_column", "label", Class, LABELS);
const SCORE: Slot = slot("target_column", "target", Number, SCORES);
const FIRST: Slot =
    slot("sentence1_column", "sentence1", Text, "sentence1 premise anchor text1 text_a question1 query 句子1");
const SECOND: Slot =
    slot("sentence2_column", "sentence2", Text, "sentence2 hypothesis positive text2 text_b question2 pos 句子2");

/// A file whose task is not given is taken for the first that its column names fit.
#[rustfmt::skip]
pub const LAYOUTS: &[Layout] = &[
    layout(&[LlmDpo, LlmOrpo, LlmReward], &[
        optional(slot("prompt_text_column", "prompt", Turns, "prompt conversations instruction question query input messages 问题")),
        slot("text_column", "chosen", Turns, "chosen chosen_response response_chosen accepted preferred text"),
        slot("rejected_text_column", "rejected", Turns, "rejected rejected_response response_rejected rejected_text"),
    ]),
    layout(&[ExtractiveQa], &[
        slot("text_column", "context", Text, "context passage paragraph text 上下文"),
        slot("question_column", "question", Text, "question query 问题"),
        slot("answer_column", "answers", Answers, "answers answer 答案"),
    ]),
    layout(&[TokenClassification], &[
        slot("tokens_column", "tokens", Words, "tokens words"),
        slot("tags_column", "tags", Tags, "tags ner_tags labels ner pos_tags upos tag"),
    ]),
    layout(&[ObjectDetection], &[IMAGE, slot("objects_column", "objects", Objects, "objects annotations")]),
    layout(&[Vlm], &[
        IMAGE,
        optional(slot("prompt_text_column", "prompt", Text, PROMPTS)),
        slot("text_column", "reply", Text, "answer response output caption text 回答 答案"),
    ]),
    layout(&[ImageRegression], &[IMAGE, slot("target_column", "target", Number, "target score rating value age y 分数")]),
    layout(&[ImageClassification], &[IMAGE, LABEL]),
    pairs(Trainer::Triplet, &[FIRST, SECOND, slot("sentence3_column", "sentence3", Text, "sentence3 negative neg 句子3")]),
    pairs(Trainer::PairScore, &[FIRST, SECOND, slot("target_column", "target", Number, "score similarity target 分数")]),
    pairs(Trainer::PairClass, &[FIRST, SECOND, LABEL]),
    pairs(Trainer::Pair, &[FIRST, SECOND]),
    // `chat_columns` detects these two, since either may stand alone.
    layout(&[LlmSft], &[optional(slot("prompt_text_column", "prompt", Turns, PROMPTS)), slot("text_column", "reply", Turns, REPLIES)]),
    pairs(Trainer::Qa, &[
        slot("sentence1_column", "query", Text, "query question 问题"),
        slot("sentence2_column", "answer", Text, "answer passage document context 答案"),
    ]),
    layout(&[TextRegression], &[slot("text_column", "text", Text, TEXTS), SCORE]),
    layout(&[Seq2seq], &[
        slot("text_column", "source", Text, "source src dialogue article document mr text input 原文"),
        slot("target_column", "target", Text, "target tgt summary highlights ref reference translation output 摘要 译文"),
    ]),
    layout(&[TextClassification], &[slot("text_column", "text", Text, TEXTS), LABEL]),
    layout(&[LlmPretrain], &[slot("text_column", "text", Text, DOCUMENTS)]),
    // `tabular` detects these, and makes every other column a feature.
    layout(&[Tabular], &[
        optional(slot("id_column", "id", Text, "id row_id index idx passengerid 编号 序号")),
        slot("target_column", "target", Targets, TARGETS),
        optional(slot("target_columns", "targets", Targets, "")),
    ]),
];

impl Slot {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split_whitespace()
    }
}

pub fn layouts(task: Task) -> impl Iterator<Item = &'static Layout> {
    LAYOUTS.iter().filter(move |layout| layout.tasks.contains(&task))
}

/// The parameters that name a task's columns.
pub fn column_params(task: Task) -> Vec<&'static str> {
    let mut seen = std::collections::HashSet::new();
    layouts(task).flat_map(|layout| layout.slots).map(|slot| slot.param).filter(|param| seen.insert(*param)).collect()
}

/// A column parameter's `x-when`.
pub fn when_read(param: &str) -> Value {
    json!({"task": Vec::from_iter(Task::ALL.iter().filter(|&&task| column_params(task).contains(&param)))})
}

pub fn is_known_column(name: &str) -> bool {
    let (name, slots) = (fold(name), LAYOUTS.iter().flat_map(|layout| layout.slots));
    slots.flat_map(Slot::names).chain(CHATS.split(' ')).any(|known| known == name)
}

/// Column names match after trimming and case folding.
pub fn fold(name: &str) -> String {
    narrow(name.trim()).to_lowercase()
}

/// A Chinese keyboard may type letters, digits and signs in their full-width forms.
pub fn narrow(text: &str) -> String {
    text.chars().map(narrow_sign).collect()
}

pub fn narrow_sign(sign: char) -> char {
    if ('！'..='～').contains(&sign) { char::from((sign as u32 - 0xfee0) as u8) } else { sign }
}
