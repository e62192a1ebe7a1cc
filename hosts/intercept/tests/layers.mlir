// Two dense layers that share their weights, for a batch of any size.
func.func @main(%input: tensor<?x256xf32>, %weights: tensor<256x256xf32>) -> tensor<?x256xf32> {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %input, %first : tensor<?x256xf32>
  %empty = tensor.empty(%rows) : tensor<?x256xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x256xf32>) -> tensor<?x256xf32>
  %hidden = linalg.matmul ins(%input, %weights : tensor<?x256xf32>, tensor<256x256xf32>)
                          outs(%zeros : tensor<?x256xf32>) -> tensor<?x256xf32>
  %output = linalg.matmul ins(%hidden, %weights : tensor<?x256xf32>, tensor<256x256xf32>)
                          outs(%zeros : tensor<?x256xf32>) -> tensor<?x256xf32>
  return %output : tensor<?x256xf32>
}
