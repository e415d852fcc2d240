//! Turns names and values as people give them into checked parameters.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Field, GROUPS, JobMetadata, Params, ReaderVersion, SWITCHES, Values, defaults_for, field,
    fields, slb, switches,
};
use crate::msg;
use crate::util::error::{AtField, Diagnostics};
use crate::util::i18n::{Message, excerpt};

/// Gathers parameters from layers, such as a job file and then flags.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    given: Values,
    /// These names came from an earlier job. That holds every parameter, so the ones without effect
    /// get no warning.
    inherited: Vec<String>,
    reader_version: ReaderVersion,
    /// These values are for a queue, and are errors anywhere else.
    metadata: Values,
    /// These are the parameters of the job that `init_from` names, if this one waits for its result.
    awaited: Option<Box<Params>>,
    diagnostics: Diagnostics,
}

impl Request {
    pub fn new(values: impl IntoIterator<Item = (String, Value)>) -> Request {
        Request::default().with(values)
    }

    /// Starts from the parameters of an earlier job.
    pub fn inheriting(values: impl IntoIterator<Item = (String, Value)>) -> Request {
        let request = Request::new(values);
        Request { inherited: request.given.keys().cloned().collect(), ..request }
    }

    /// Returns the value that was given for a parameter, unless it only asks for the default.
    pub fn given(&self, name: &str) -> Option<Value> {
        let given = self.given.get(name)?;
        // An invalid value counts as given, so that `resolve` still reports it.
        Some(field(name)?.read(given).unwrap_or_else(|_| given.clone()))
            .filter(|value| !value.is_null())
    }

    /// Sets a parameter to an earlier job's value.
    pub fn inherit(&mut self, name: &str, value: Value) {
        self.given.insert(name.to_owned(), value);
        self.inherited.push(name.to_owned());
    }

    /// Brings back a parameter's default, if its value was only inherited.
    pub fn without_inherited(mut self, name: &str) -> Request {
        if self.inherited.iter().any(|inherited| inherited == name) {
            self.given.shift_remove(name);
        }
        self
    }

    /// Sets the rules by which the data is read, for a run that began under older ones.
    pub fn with_reader_version(self, reader_version: ReaderVersion) -> Request {
        Request { reader_version, ..self }
    }

    /// Says that `init_from` names a job with these parameters, which will have succeeded when this one
    /// starts.
    pub fn awaiting(self, earlier: Params) -> Request {
        Request { awaited: Some(earlier.into()), ..self }
    }

    pub fn awaited(&self) -> Option<&Params> {
        self.awaited.as_deref()
    }

    /// Adds a warning that `resolve` will report.
    pub fn with_warning(mut self, name: &str, message: Message) -> Request {
        self.diagnostics.warn(name, message);
        self
    }

    /// Lays values over the earlier ones. Null or an empty text brings back the default.
    pub fn with(mut self, values: impl IntoIterator<Item = (String, Value)>) -> Request {
        let mut layer = Values::new();
        let mut translated = Vec::new();
        for (typed_name, given) in values {
            let name = canonical(&typed_name);
            if !SWITCHES.contains(&&*name) {
                translated.push((typed_name, given));
                continue;
            }
            translated.extend(
                self.diagnostics
                    .keep(switches::translate(&name, &given).at(&name))
                    .into_iter()
                    .flatten(),
            );
        }
        for (typed_name, given) in translated {
            if JobMetadata::fields().iter().any(|field| field.name == typed_name) {
                self.metadata.insert(typed_name, given);
                continue;
            }
            let Some(field) = named(&typed_name) else {
                self.diagnostics.error(&excerpt(&typed_name), unknown_parameter(&typed_name));
                continue;
            };
            if layer.insert(field.name.clone(), given.clone()).is_some_and(|other| other != given) {
                self.diagnostics.error(&field.name, msg!("param-given-twice", name = &field.name));
            }
        }
        self.inherited.retain(|name| !layer.contains_key(name));
        self.given.extend(layer);
        self
    }

    /// Returns the values as they were given, for a server to resolve, and what is wrong with their names.
    pub fn into_values(self) -> (Values, Diagnostics) {
        (self.given.into_iter().chain(self.metadata).collect(), self.diagnostics)
    }

    /// Returns the parameters and all that is wrong with them. An invalid value is left at its
    /// default.
    pub fn resolve(self) -> (Params, Diagnostics) {
        let Request { given, inherited, reader_version, metadata, mut diagnostics, .. } = self;
        metadata.keys().for_each(|name| diagnostics.error(name, unknown_parameter(name)));
        let mut values = Values::new();
        let mut chosen = Vec::new();
        for field in fields() {
            match given.get(&field.name).map(|value| field.read(value)) {
                None | Some(Ok(Value::Null)) => {}
                Some(Ok(value)) => {
                    values.insert(field.name.clone(), value);
                    chosen.extend((!inherited.contains(&field.name)).then_some(field));
                }
                Some(Err(message)) => diagnostics.error(&field.name, message),
            }
            if field.required && !values.contains_key(&field.name) {
                diagnostics.error(&field.name, msg!("param-required", name = &field.name));
            }
        }
        let settled = |values: Values, diagnostics: &mut Diagnostics| {
            let mut params: Params =
                serde_json::from_value(Value::Object(values)).expect("each value was checked");
            params.data.reader_version = reader_version;
            if params.quantization.quant_bits == 0
                && inherited.iter().any(|name| name == "quant_method")
            {
                params.quantization.quant_method = None;
            }
            slb::apply_quant_dtype(&mut params, diagnostics);
            params.quantization.settle(diagnostics);
            params
        };
        let mut with_defaults = defaults_for(&settled(values.clone(), &mut Diagnostics::default()));
        with_defaults.extend(values);
        let mut params = settled(with_defaults, &mut diagnostics);
        slb::check(&params, &mut diagnostics);
        super::quantization::check(&params, &mut diagnostics);
        super::qat::check(&params, &mut diagnostics);
        params.tuning.check(&params, &mut diagnostics);
        super::distillation::check(&params, &mut diagnostics);
        super::grpo::check(&params, &mut diagnostics);
        params.evaluation.check(params.rewards_exact_match(), &mut diagnostics);
        params.device.settle(&mut diagnostics);

        let resolved = params.values();
        if chosen.iter().any(|field| field.name == "warmup_ratio")
            && params.training.warmup_steps.is_some()
        {
            let reason = msg!("idle-with-warmup-steps");
            diagnostics
                .warn("warmup_ratio", msg!("param-idle", name = "warmup_ratio", reason = reason));
        }
        for field in chosen.into_iter().filter(|field| !field.applies(&resolved)) {
            diagnostics.warn(
                &field.name,
                msg!("param-no-effect", name = &field.name, condition = field.conditions()),
            );
        }
        // These two would otherwise take effect where the warning above says that they have none.
        let applies = |name| field(name).is_some_and(|field| field.applies(&resolved));
        params.tuning.modules_to_save.take_if(|_| !applies("modules_to_save"));
        params.evaluation.eval_metrics.take_if(|_| !applies("eval_metrics"));
        (params, diagnostics)
    }
}

/// Finds a parameter by its name or an alias, in any accepted spelling.
pub fn named(typed: &str) -> Option<&'static Field> {
    field(&canonical(typed))
}

/// Normalizes a name, so that `Training.Learning-Rate` becomes `learning_rate`.
fn canonical(typed: &str) -> String {
    let name = typed.trim().to_lowercase().replace('-', "_");
    match name.split_once('.') {
        Some((group, rest)) if GROUPS.contains(&group) => rest.to_owned(),
        _ => name,
    }
}

pub fn unknown_parameter(typed: &str) -> Message {
    let name = excerpt(&canonical(typed));
    let likeness =
        |known: &str| strsim::jaro_winkler(&name, known) + strsim::sorensen_dice(&name, known);
    if let Some(field) = JobMetadata::fields().iter().find(|field| field.name == typed) {
        return msg!("param-queue-only", name = &field.name);
    }
    let nearest = fields()
        .iter()
        .chain(JobMetadata::fields())
        .flat_map(|field| field.names().map(move |known| (likeness(known), field)))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(likeness, _)| *likeness > 0.95);
    match nearest {
        Some((_, field)) => msg!("param-unknown", name = excerpt(typed), nearest = &field.name),
        None => msg!("param-unknown-far", name = excerpt(typed)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::params::QuantMethod;

    fn values(json: Value) -> Values {
        serde_json::from_value(json).unwrap()
    }

    fn request(json: Value) -> Request {
        Request::new(values(json!({"model": "a/b", "data_path": "d.json"}))).with(values(json))
    }

    #[test]
    fn text_aliases_and_groups_name_the_same_parameters() {
        let (params, diagnostics) = request(
            json!({"lr": "1e-3", "tuning.lora-r": 8.0, "shuffle": "No", "quantization_bit": "4"}),
        )
        .resolve();
        assert_eq!(diagnostics.errors, []);
        assert_eq!(
            (params.training.learning_rate, params.tuning.lora_rank, params.data.shuffle),
            (1e-3, 8, false)
        );
        assert_eq!(params.quantization.quant_method, Some(QuantMethod::Bnb));
    }

    #[test]
    fn every_fault_is_reported_at_once() {
        let given = json!({
            "lerning_rate": 1,
            "epochs": 0,
            "lora_rank": 1.5,
            "model": "",
            "truncation": "middle",
        });
        let (_, diagnostics) = request(given).resolve();
        let found: Vec<_> =
            diagnostics.errors.iter().map(|error| (&*error.field, &*error.message.key)).collect();
        let expected = [
            ("lerning_rate", "param-unknown"),
            ("model", "param-required"),
            ("truncation", "value-not-a-choice"),
            ("lora_rank", "value-not-whole"),
            ("epochs", "value-out-of-range"),
        ];
        assert_eq!(found, expected);
        assert!(diagnostics.errors[0].message.to_string().contains("learning_rate"));
    }

    #[test]
    fn a_later_layer_wins_but_one_layer_may_not_contradict_itself() {
        let (params, _) = request(json!({"lr": 0.1, "epochs": 7}))
            .with(values(json!({"learning_rate": 0.2})))
            .resolve();
        assert_eq!((params.training.learning_rate, params.training.epochs), (0.2, 7.0));
        let (_, diagnostics) = request(json!({"lr": 0.1, "learning_rate": 0.2})).resolve();
        assert_eq!(diagnostics.errors[0].message.key, "param-given-twice");
    }

    #[test]
    fn a_parameter_without_effect_earns_a_warning() {
        let (_, diagnostics) = request(json!({"bnb_4bit_quant_type": "nf4"})).resolve();
        assert_eq!(diagnostics.warnings[0].field, "bnb_4bit_quant_type");
        let (params, diagnostics) =
            request(json!({"bnb_4bit_quant_type": "nf4", "quant_bits": 4})).resolve();
        assert_eq!(diagnostics.warnings, []);
        let (again, diagnostics) =
            Request::inheriting(params.values()).with(values(json!({"quant_bits": 0}))).resolve();
        assert_eq!((again.training, diagnostics.warnings), (params.training, vec![]));
    }

    #[test]
    fn no_value_makes_resolving_panic() {
        let odd = [
            json!(-1),
            json!(1e300),
            json!("nan"),
            json!(4294967296_u64),
            json!([]),
            json!({}),
            json!("💥"),
        ];
        for field in fields().iter().filter(|field| field.kind != crate::params::FieldKind::Text) {
            let refused = |value: &&Value| {
                request(json!({&field.name: value})).resolve().1.has_error(&field.name)
            };
            assert!(odd.iter().filter(refused).count() >= 4, "{}", field.name);
        }
    }
}
