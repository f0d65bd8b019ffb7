// The one way through a transformer, from tokens to hidden states.
//
// There is no padding: the tokens of all the segments are the rows of each product, and a row's
// bits do not depend on the rows beside it.
#pragma once

#include "models/operands.h"
#include "models/self_attention.h"

namespace halftile {

class ForwardPass {
 public:
  ForwardPass(const Transformer& model, Size most_rows, SelfAttention& attention, Step& step);

  // Returns a float32 row for each output of each segment, which lasts until the next call.
  Matrix run(std::vector<TokenSegment> segments);

 private:
  void embed();
  void embed_per_layer(const PerLayerEmbeddings& embeddings);
  void attend(Size layer, const AttentionBlock& block);
  void feed_forward(const FeedForwardBlock& block);
  void mix_in(Size layer, const PerLayerBlock& block);
  void keep_outputs();

  Operand operand(const Activations& x, const Linear& by, int int8_terms) const;
  Operand input_of(const BlockNorms& norms, const Linear& by, int int8_terms, Buffer& room);
  Problem last_product(const Operand& x, const Linear& by, const BlockNorms& norms) const;
  void end_block(const BlockNorms& norms);
  void settle_stream();
  void gate(const Activations& gates, Activation activation, Source factors, Size cols);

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
  const bool rounds_;     // whether the left operands are BF16
  const int int8_terms_;  // of the products that need two, if the model allows it
  const bool gates_in_one_term_;
  const Size last_kv_layer_;  // after whose keys and values only the outputs matter

  std::vector<TokenSegment> segments_;
  std::vector<Row> inputs_;
  Size rows_ = 0;

  Activations stream_;              // the residual stream
  const NormLayer* due_ = nullptr;  // to the stream; it waits for the next pass over the rows
  Activations operand_;             // a block's input, and in turn the result of attention
  Activations intermediate_;        // of the feed-forward block
  Activations branch_;              // a block's result on its way to an output norm
  Activations per_layer_;           // PerLayerEmbeddings of each row
  Rotations rotations_;

  // A converted operand borrows `operand_`'s memory, which is the likeliest to be in L2. The input
  // of a feed-forward block must outlast the pieces that borrow it, and so has its own.
  Buffer feed_forward_input_;
};

}  // namespace halftile
