# Each terraform_data stands for a server, so that this plans without a cloud account.

variable "sizes" {
  type    = list(string)
  default = ["small", "medium"]
}

resource "terraform_data" "server" {
  count = length(var.sizes)
  input = var.sizes[count.index]
}
