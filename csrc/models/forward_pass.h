// The one way through a transformer, from tokens to hidden states.
//
// There is no padding: the tokens of all the segments are the rows of each product, and a row's
// bits do not depend on the rows beside it.
#pragma once

#include "models/self_attention.h"

namespace halftile {

class ForwardPass {
 public:
  ForwardPass(const Transformer& model, Size most_rows, SelfAttention& attention, Step& step);

  // Returns a float32 row for each output of each segment, which lasts until the next call.
  Matrix run(std::vector<Segment> segments);

 private:
  void embed();
  void embed_per_layer(const PerLayerEmbeddings& embeddings);
  void attend(Size layer, const AttentionBlock& block);
  void feed_forward(const FeedForwardBlock& block);
  void mix_in(Size layer, const PerLayerBlock& block);
  void keep_outputs();

  const Activations& input_of(const BlockNorms& norms);
  void add_to_stream(Problem problem, const BlockNorms& norms);
  void normalise_stream(const NormLayer& norm, Size row) const;
  void gate(const Activations& gates, Activation activation, Source factors, Size cols);
  Problem product(const Activations& x, const Linear& by, const Activations& to) const;

  struct Row {
    Token token;
    Size position;
    Size learned_position;
    Size token_type;
    bool is_long;
  };

  const Transformer& model_;
  SelfAttention& attention_;
  Step& step_;
  const bool rounds_;  // whether the left operands are BF16
  const bool gates_in_one_term_;
  const Size last_kv_layer_;  // after whose keys and values only the outputs matter

  std::vector<Segment> segments_;
  std::vector<Row> inputs_;
  Size rows_ = 0;

  Activations stream_;              // the residual stream
  Activations operand_;             // a block's input, and in turn the result of attention
  bool operand_is_stream_ = false;  // but for its rounding
  Activations intermediate_;        // of the feed-forward block
  Activations branch_;              // a block's result on its way to an output norm
  Activations per_layer_;           // PerLayerEmbeddings of each row
  Rotations rotations_;
};

}  // namespace halftile
