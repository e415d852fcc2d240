//! Builds an ONNX graph by adding nodes and initializers, and names their values.

use tch::{Kind, Tensor};

use super::proto::{self, Attribute, Graph, Node};
use crate::runtime::tensor_io::to_bytes;

/// The name of a node's output or of an initializer.
pub type Value = String;

impl Graph {
    pub fn op<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: &[&str],
        attributes: [Attribute; N],
    ) -> Value {
        self.named_op(&format!("v{}", self.node.len()), op_type, inputs, attributes)
    }

    pub fn named_op<const N: usize>(
        &mut self,
        name: &str,
        op_type: &str,
        inputs: &[&str],
        attributes: [Attribute; N],
    ) -> Value {
        let input = inputs.iter().map(|&input| input.to_owned()).collect();
        self.node.push(Node {
            input,
            output: name.into(),
            op_type: op_type.into(),
            attribute: attributes.into(),
        });
        name.to_owned()
    }

    /// Adds a node whose inputs after the first are constants.
    pub fn op_with_constants<const N: usize>(
        &mut self,
        op_type: &str,
        input: &str,
        constants: &[&Tensor],
        attributes: [Attribute; N],
    ) -> Value {
        let constants: Vec<Value> = constants.iter().map(|tensor| self.constant(tensor)).collect();
        self.op(
            op_type,
            &Vec::from_iter([input].into_iter().chain(constants.iter().map(Value::as_str))),
            attributes,
        )
    }

    /// Adds an elementwise node whose second input is one number.
    pub fn op_with_scalar(&mut self, op_type: &str, input: &str, number: f32) -> Value {
        self.op_with_constants(op_type, input, &[&Tensor::from(number)], [])
    }

    pub fn clip(&mut self, input: &str, low: f32, high: f32) -> Value {
        self.op_with_constants("Clip", input, &[&Tensor::from(low), &Tensor::from(high)], [])
    }

    /// Adds a `Reshape` node. A 0 in `shape` keeps that axis's length.
    pub fn reshape(&mut self, input: &str, shape: &[i64]) -> Value {
        self.op_with_constants("Reshape", input, &[&Tensor::from_slice(shape)], [])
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
        self.add_initializer(proto::Tensor {
            dims: tensor.size(),
            data_type,
            raw_data: to_bytes(tensor),
            ..Default::default()
        })
    }

    pub fn strings(&mut self, string_data: Vec<String>) -> Value {
        self.add_initializer(proto::Tensor {
            dims: vec![string_data.len() as i64],
            data_type: proto::STRING,
            string_data,
            ..Default::default()
        })
    }

    fn add_initializer(&mut self, tensor: proto::Tensor) -> Value {
        let name = format!("c{}", self.initializer.len());
        self.initializer.push(proto::Tensor { name: name.clone(), ..tensor });
        name
    }
}
