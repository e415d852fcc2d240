//! Adds operations and constants to a graph, and names their results.

use tch::{Kind, Tensor};

use super::proto::{self, Attribute, Graph, Node};
use crate::runtime::tensor_io::to_bytes;

/// A result or a constant, by its name.
pub type Value = String;

impl Graph {
    pub fn op<const N: usize>(
        &mut self,
        kind: &str,
        inputs: &[&str],
        attributes: [Attribute; N],
    ) -> Value {
        self.named_op(&format!("v{}", self.node.len()), kind, inputs, attributes)
    }

    pub fn named_op<const N: usize>(
        &mut self,
        name: &str,
        kind: &str,
        inputs: &[&str],
        attributes: [Attribute; N],
    ) -> Value {
        let input = inputs.iter().map(|&input| input.to_owned()).collect();
        self.node.push(Node {
            input,
            output: name.into(),
            op_type: kind.into(),
            attribute: attributes.into(),
        });
        name.to_owned()
    }

    /// An operation whose other inputs are constants.
    pub fn with<const N: usize>(
        &mut self,
        kind: &str,
        input: &str,
        constants: &[&Tensor],
        attributes: [Attribute; N],
    ) -> Value {
        let constants: Vec<Value> = constants.iter().map(|tensor| self.constant(tensor)).collect();
        self.op(
            kind,
            &Vec::from_iter([input].into_iter().chain(constants.iter().map(Value::as_str))),
            attributes,
        )
    }

    /// Elementwise, with one number.
    pub fn by(&mut self, kind: &str, input: &str, number: f32) -> Value {
        self.with(kind, input, &[&Tensor::from(number)], [])
    }

    pub fn clip(&mut self, input: &str, low: f32, high: f32) -> Value {
        self.with("Clip", input, &[&Tensor::from(low), &Tensor::from(high)], [])
    }

    /// A 0 keeps that axis as it is.
    pub fn reshape(&mut self, input: &str, shape: &[i64]) -> Value {
        self.with("Reshape", input, &[&Tensor::from_slice(shape)], [])
    }

    pub fn transpose(&mut self, input: &str, order: &[i64]) -> Value {
        self.op("Transpose", &[input], [proto::ints("perm", order)])
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Value {
        let data_type = match tensor.kind() {
            Kind::Float => proto::FLOAT,
            Kind::Uint8 => proto::UINT8,
            Kind::Int64 => proto::INT64,
            other => unreachable!("no {other:?} is exported"),
        };
        self.keep(proto::Tensor {
            dims: tensor.size(),
            data_type,
            raw_data: to_bytes(tensor),
            ..Default::default()
        })
    }

    pub fn strings(&mut self, string_data: Vec<String>) -> Value {
        self.keep(proto::Tensor {
            dims: vec![string_data.len() as i64],
            data_type: proto::STRING,
            string_data,
            ..Default::default()
        })
    }

    fn keep(&mut self, tensor: proto::Tensor) -> Value {
        let name = format!("c{}", self.initializer.len());
        self.initializer.push(proto::Tensor { name: name.clone(), ..tensor });
        name
    }
}
